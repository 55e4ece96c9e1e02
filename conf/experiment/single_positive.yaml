# @package _global_
# One true label a row, to compare with the results in CRISP's paper. Each loss tunes its own setting on held-out named labels.
defaults:
  - override /annotation: single_positive

datasets: [scene, yeast]
methods: [an, wan, an_ls, epr, role, em, ll_r, auto]
lrs: [1.0, 0.1, 0.01] # these losses are means over a row's labels, and the paper's are sums
settings:
  epr: {choose: {cardinality: [1.5, 4]}}
  role: {choose: {cardinality: [1.5, 4]}}
  em: {choose: {alpha: [0.05, 0.2]}}
  ll_r: {choose: {growth: [0.0002, 0.001]}}
curves: false
ceiling: false
output_dir: outputs/single_positive
