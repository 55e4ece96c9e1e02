tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null # each fit's own folder
  name: tensorboard
  default_hp_metric: false
