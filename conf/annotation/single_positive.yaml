# `count` of a row's true labels are named. Work on single-positive learning keeps every label of a dataset.
name: single_positive
kind: named
labels: null
