_target_: mlcll.methods.floor.Floor
