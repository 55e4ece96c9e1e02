# The defaults under which version 1 records were written. They show what a user chose, and never change.
task:
  annotation: {name: top15, labels: 15, count: 1, bias: 0.0}
  folds: 10
  shuffle: true
trained:
  model: linear
  precision: 32
  selection: complementary
  curves: true
  training:
    rates: [0.1, 0.01, 0.001]
    hidden: []
    optimizer: {name: sgd, momentum: 0.9, milestones: [100, 150], gamma: 0.1}
    weight_decay: 0.001
    batch_size: 256
    epochs: 200
loss: {rule: minmax, threshold: 0.8}
methods:
  auto: {complete: false}
  comrank: {rule: minmax, threshold: 0.5}
  ctl: {rule: minmax, threshold: 0.5, cutoff: 0.3}
  fpml: {feature_weight: 1.0, fit_weight: 1.0, sparsity: 10.0, rounds: 100}
  lift: {ratio: 0.1, cost: 1.0, passes: 20}
  mlcl: {trained: true, weight_decay: 0.0001, threshold: 0.5}
  mlknn: {k: 10, smoothing: 1.0}
  nmcb: {trained: true, threshold: 0.5}
  pml_lrs: {gamma: 0.01, beta: 0.1, eta: 1.0, rounds: 500}
  supervised: {oracle: true, complete: true}
