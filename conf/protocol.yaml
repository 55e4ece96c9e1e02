# Shared by train.yaml and sweep.yaml; docs/training.md explains each key.
defaults:
  - settings # the paper's protocol, from the dataclasses that mlcll.experiment.config.default_settings reads
  - _self_

lr: null # a number fixes the learning rate; null selects one of lrs in each fold
cardinality: null # the mean number of labels in a row, for method=auto
threshold: null # replaces the method's threshold for turning scores into label sets
choose: {} # settings to choose in each fold, for every method that has them: choose.weight_decay=[0,0.001]
scaling: none # or standard, or range: fitted on each fold's training rows
engine: auto # the stack, unless a setting needs engine=lightning
ckpt_path: null # a checkpoint, or an earlier output_dir, to resume from
data_dir: null # $MLCLL_DATA, else the user's cache folder

hydra:
  output_subdir: null
  job:
    chdir: false
