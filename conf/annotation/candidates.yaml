# Partial multi-label: the true labels and `count` false ones are candidates, and the rest are marks.
name: candidates
kind: candidates
labels: null
