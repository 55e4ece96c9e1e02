_target_: mlcll.methods.baselines.pml_lrs.PMLLRS
