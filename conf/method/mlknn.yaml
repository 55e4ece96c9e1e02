_target_: mlcll.methods.mlknn.MLKNN
k: 10
smoothing: 1.0
