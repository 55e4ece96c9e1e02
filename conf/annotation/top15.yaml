# One complementary label a row, among the 15 commonest labels.
# These are the defaults, from mlcll.datasets.annotation.Annotation.
