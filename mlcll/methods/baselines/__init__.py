"""The paper's baselines, which take the candidates for true labels."""
