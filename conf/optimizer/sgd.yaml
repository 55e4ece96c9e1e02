# The defaults, from mlcll.training.settings.OptimizerSettings.
