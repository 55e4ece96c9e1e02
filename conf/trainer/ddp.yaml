# Each batch is shared among the devices: GPUs if there are any, else processes on the CPU.
strategy: ddp
devices: 2
