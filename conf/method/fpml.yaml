_target_: mlcll.methods.baselines.fpml.FPML
