# @package _global_
# Simulated complementary labels that err as people's do. No method is told about the noise.
defaults:
  - override /annotation: people

datasets: [yeast, scene, delicious, corel16k, emotions, enron, medical, corel5k]
methods: [luw, bce, mae, gdf, comrank, ctl, auto]
seeds: [0, 1, 2]
curves: false
ceiling: false
output_dir: outputs/people
