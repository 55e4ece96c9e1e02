# The learning rate is multiplied by gamma at each of the milestones: those of the paper, unless you set
# scheduler.milestones and scheduler.gamma.
name: step
