_target_: types.SimpleNamespace
lr: 0.001
