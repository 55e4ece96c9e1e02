_target_: mlcll.losses.ctl.CTL
threshold: 0.5
