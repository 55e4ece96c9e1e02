"""Stacks of independent models in pure torch.

A stack has G groups of M members. A group shares its training rows, batches and starting point; its
members differ in loss or learning rate. Parameters are (G, inputs + 1, M, outputs), bias last, and
logits are (G, M, B, K).
"""
