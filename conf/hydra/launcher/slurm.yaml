# Not yet tried on a real cluster. Add hydra.launcher.partition=NAME, and for GPUs
# trainer=gpu hydra.launcher.gpus_per_node=1.
defaults:
  - submitit_slurm

timeout_min: 720
cpus_per_task: 4
mem_gb: 16
array_parallelism: 64
