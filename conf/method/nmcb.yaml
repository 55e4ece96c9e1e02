_target_: mlcll.methods.nmcb.nmcb
trained: true
