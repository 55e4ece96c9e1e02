# @package _global_
# Four kinds of marks, each with and without 100 audited rows; the audit alone; and one yes/no question a row.
datasets: [yeast, scene, delicious, corel16k, emotions, enron, medical, corel5k]
methods: [auto, pbce]
seeds: [0, 1, 2]
annotations:
  - {audit: [0, 100]}
  - {noise: 0.5, audit: [0, 100]}
  - {favour: 3, audit: [0, 100]}
  - {name: suggestions, audit: [0, 100]}
  - {count: 0, audit: 100}
  - questions
output_dir: outputs/evidence
