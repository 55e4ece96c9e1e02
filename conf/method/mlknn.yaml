_target_: mlcll.methods.baselines.mlknn.MLKNN
