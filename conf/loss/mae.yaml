_target_: mlcll.losses.unbiased.MAE
