name: adam
milestones: []
