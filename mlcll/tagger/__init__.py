"""Users' own tables: fit, predict and evaluate, and the model file between them."""
