csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: null # null gives each training run a separate folder
  name: csv
