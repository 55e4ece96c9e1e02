"""The fast engine: many linear models or MLPs as one tensor program."""
