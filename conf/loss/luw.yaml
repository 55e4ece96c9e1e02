_target_: mlcll.losses.luw.LUW
