# Marks as CLImage's workers gave them (Wang and others 2025): wrong at half the blind rate, and drawn to distant labels.
name: people
noise: 0.5
bias: 2.0
