_target_: mlcll.methods.nmcb.nmcb
trained: true
threshold: 0.5
