accelerator: auto
device: 0
precision: 32
memory_gib: 0.5 # a larger stack is trained in parts
closed_form: true # false takes every gradient from autograd
