_target_: mlcll.losses.single_positive.EM
