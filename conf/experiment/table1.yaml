# @package _global_
# The paper's Tables 1 and 4.
datasets: [scene, yeast, bookmark, mediamill, eurlex_dc, eurlex_sm, corel16k, delicious]
methods: [mlknn, lift, fpml, pml_lrs, luw, bce, mae, gdf]
group_repeats: false # as in the paper
output_dir: outputs/table1
