tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: null # null gives each training run a separate folder
  name: tensorboard
  default_hp_metric: false
