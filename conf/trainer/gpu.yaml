defaults:
  - auto
  - _self_

accelerator: gpu
memory_gib: 4
