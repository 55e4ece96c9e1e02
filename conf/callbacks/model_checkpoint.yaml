# The best epoch's weights are the ones that are scored and kept.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: val/mark_rank
  mode: min
  dirpath: null # null gives each training run a separate folder
  filename: best # Lightning's usual names hold "=", which Hydra's grammar refuses
  enable_version_counter: false
