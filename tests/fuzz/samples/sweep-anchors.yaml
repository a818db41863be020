command: [echo, "${opt.lr}", "${trial_id}"]
pass_as: assignments
space:
  opt: &opt {lr: {qloguniform: [1e-3, 1, 1e-3]}, noise: {normal: {sd: 2}}}
  other: {<<: *opt, layers: {choice: [[1, 2], {n: {randint: [1, 9]}}]}}
  batch: {qrandint: [8, 64, 8]}
env: {OUT: "${trial_dir}"}
metric: loss
mode: max
seed: 1
resources: {GPU: 0.5}
label_selector: {region: "!in(a,b)"}
scheduler: {HyperBand: {max_t: 81, reduction_factor: 3}}
searcher: {BasicVariantGenerator: {points_to_evaluate: [{batch: 16}]}}
stop: {Plateau: {metric: loss, mode: min, patience: 2}}
