_target_: mlcll.losses.luw.LUW
rule: minmax
threshold: 0.8
