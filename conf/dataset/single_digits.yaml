# Embedded: one handwritten digit an image, so one label a row.
name: single_digits
