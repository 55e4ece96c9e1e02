"""Fully labelled data for benchmarks: the catalogue, file formats, simulated annotation and folds."""
