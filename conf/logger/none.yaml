# No logger. A run's own TensorBoard curves do not need one.
