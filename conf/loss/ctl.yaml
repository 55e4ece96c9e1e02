_target_: mlcll.losses.ctl.CTL
rule: minmax
threshold: 0.5
cutoff: 0.3
