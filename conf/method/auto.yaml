_target_: mlcll.methods.auto.method.Auto
cardinality: null
threshold: null
