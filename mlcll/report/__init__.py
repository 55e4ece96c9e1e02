"""Tables, significance tests and figures, from stored records alone."""
