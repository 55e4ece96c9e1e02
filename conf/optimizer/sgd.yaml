name: sgd
momentum: 0.9
milestones: [100, 150]
gamma: 0.1
