# Embedded: one to three handwritten digits an image.
name: digits
