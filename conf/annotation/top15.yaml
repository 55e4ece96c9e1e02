name: top15
labels: 15
count: 1
bias: 0.0
