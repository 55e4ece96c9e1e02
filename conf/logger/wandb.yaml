wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  project: mlcll
  save_dir: null # null gives each training run a separate folder
  offline: false
