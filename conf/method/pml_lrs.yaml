_target_: mlcll.methods.pml_lrs.PMLLRS
gamma: 0.01
beta: 0.1
eta: 1.0
rounds: 500
