# @package _global_
# One label a row, where complementary labels began. One-error is the share of rows whose top label is wrong.
datasets: [single_digits]
methods: [scl_nl, mcl, fwd, gdf, auto]
annotations:
  - {count: [1, 3]}
settings:
  auto: {exclusive: true}
lrs: [1.0, 0.1, 0.01]
curves: false
ceiling: false
output_dir: outputs/single_label
