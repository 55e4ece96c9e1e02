# @package _global_
# The paper's Tables 2 and 5.
defaults:
  - override /annotation: half

datasets: [eurlex_dc, eurlex_sm, corel16k, delicious]
methods: [mlknn, fpml, pml_lrs, luw, mae, gdf]
group_repeats: false # as in the paper
output_dir: outputs/table2
