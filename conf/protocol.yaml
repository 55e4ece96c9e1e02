# Shared by train.yaml and sweep.yaml. The values are the paper's; docs/training.md explains each.
lr: null # a number fixes the rate; null selects among lrs
lrs: [0.1, 0.01, 0.001]
weight_decay: 0.001
batch_size: 256
epochs: 200
folds: 10
max_folds: null # run only the first few folds
shuffle: true # false cuts the folds in file order
selection: complementary # or oracle: rate and epoch are picked on the test fold
curves: true
cardinality: null # mean labels a row, for method=auto
threshold: null # replaces the method's own
data_dir: null # $MLCLL_DATA, else the user's cache folder

hydra:
  output_subdir: null
  job:
    chdir: false
