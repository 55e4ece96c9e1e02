# `count` of a row's true labels are named. That field keeps every label.
name: single_positive
kind: named
labels: null
