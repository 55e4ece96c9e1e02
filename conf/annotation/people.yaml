# Simulated complementary labels that err as CLImage's workers did (Wang and others 2025). They are wrong half as often
# as a random label would be, and tend to be labels that rarely occur with the row's true ones.
name: people
noise: 0.5
bias: 2.0
