# @package _global_
# The same number of judgements, spent on marks, named labels, yes/no answers or whole rows.
datasets: [yeast, scene, corel5k, corel16k, delicious]
methods: [auto, gdf, comrank, an, wan, pbce]
annotations:
  - {name: top15, budget: [250, 700, 2000]}
  - {name: single_positive, labels: 15, budget: [250, 700, 2000]}
  - {name: questions, budget: [250, 700, 2000]}
  - {name: whole_rows, budget: [250, 700, 2000]}
curves: false
keep_weights: false
ceiling: false
output_dir: outputs/budget
