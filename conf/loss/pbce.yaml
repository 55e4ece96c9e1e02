_target_: mlcll.losses.pbce.PBCE
# Its sigmoids estimate the probability of a yes.
rule: sigmoid
threshold: 0.5
