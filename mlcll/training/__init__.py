"""Stacked training with Lightning, and the choice of a learning rate."""
