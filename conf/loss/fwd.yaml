_target_: mlcll.losses.single_label.FWD
threshold: 0.999999 # of the range from the lowest score to the highest, so a row gets its top label
