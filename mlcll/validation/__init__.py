"""The fit pipeline: fitting, cross-fitting and the label-free check."""
