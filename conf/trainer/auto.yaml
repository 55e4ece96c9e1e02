# The defaults, from mlcll.training.settings.Hardware.
