_target_: mlcll.methods.fpml.FPML
feature_weight: 1.0
fit_weight: 1.0
sparsity: 10.0
rounds: 100
