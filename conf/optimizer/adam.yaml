name: adam
momentum: 0.9
milestones: []
gamma: 0.1
