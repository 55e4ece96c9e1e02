"""From a file to rows of cells."""
