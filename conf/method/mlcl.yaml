# Always trained by Adam at a constant learning rate, with its own weight decay.
_target_: mlcll.methods.mlcl.mlcl
trained: true
