# Partial multi-label learning: the true labels and `count` false ones are candidates, and the rest are complementary.
name: candidates
kind: candidates
labels: null
