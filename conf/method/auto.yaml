_target_: mlcll.methods.auto.method.Auto
