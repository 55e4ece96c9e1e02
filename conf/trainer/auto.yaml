# The defaults, from mlcll.stack.settings.Hardware.
