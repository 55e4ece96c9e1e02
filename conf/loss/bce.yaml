_target_: mlcll.losses.unbiased.BCE
