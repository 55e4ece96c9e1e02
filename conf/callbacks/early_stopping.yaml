early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/mark_rank # needs no true label; a loss that takes answers is judged by val/loss
  mode: min
  patience: 20
  min_delta: 0.0
