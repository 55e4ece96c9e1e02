csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: null # each fit's own folder
  name: csv
