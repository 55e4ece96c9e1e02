# Ordinary labelling: a yes or a no for every label of a row. It is meant for a `budget`.
name: whole_rows
kind: rows
