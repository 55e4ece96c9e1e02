# @package _global_
# The paper's Figures 2 and 3: each metric against the epoch.
datasets: [scene, yeast, bookmark, mediamill, eurlex_dc, eurlex_sm, corel16k, delicious]
methods: [bce, mae, gdf]
group_repeats: false # as in the paper
output_dir: outputs/figures
