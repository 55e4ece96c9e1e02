"""From cells to features: recipes, terms, encoders and pictures."""
