_target_: mlcll.methods.baselines.lift.LIFT
