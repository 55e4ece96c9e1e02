# The ceiling: `auto`, told every irrelevant label of each training row.
_target_: mlcll.methods.auto.method.Auto
oracle: true
complete: true
