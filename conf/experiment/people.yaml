# @package _global_
# Marks that err as people's do, with no noise declared to any method.
defaults:
  - override /annotation: people

datasets: [yeast, scene, delicious, corel16k, emotions, enron, medical, corel5k]
methods: [luw, bce, mae, gdf, comrank, ctl, auto]
seeds: [0, 1, 2]
curves: false
ceiling: false
output_dir: outputs/people
