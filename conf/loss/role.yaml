_target_: mlcll.losses.role.ROLE
