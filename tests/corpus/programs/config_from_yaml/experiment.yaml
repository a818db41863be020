name: long
solver:
  steps: 900
