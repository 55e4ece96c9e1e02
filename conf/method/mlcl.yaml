# Always trained by Adam at a constant rate, with its own weight decay.
_target_: mlcll.methods.mlcl.mlcl
trained: true
weight_decay: 0.0001
threshold: 0.5
