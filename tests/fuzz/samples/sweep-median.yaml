command: echo
space: {x: {quniform: [0, 1, 0.25]}, y: {qnormal: [0, 1, 0.5]}, z: {lograndint: [1, 9]}}
pattern: ['a=(?P<a>\d{1,3})', 'loss=(\S+)']
metric: loss
mode: min
scheduler: {MedianStopping: {grace_period: 2}}
stop: {loss: 0.1}
trial_timeout: 60
