accelerator: gpu
memory_gib: 4
