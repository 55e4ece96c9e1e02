# The defaults, from mlcll.datasets.annotation.Annotation.
