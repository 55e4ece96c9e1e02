_target_: mlcll.methods.lift.LIFT
ratio: 0.1
cost: 1.0
passes: 20
