_target_: mlcll.losses.comes.COMES
rule: sigmoid
threshold: 0.5
