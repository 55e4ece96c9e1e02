"""Readers, the catalogue, annotation and folds. No torch."""
