# The defaults, from mlcll.stack.settings.OptimizerSettings.
