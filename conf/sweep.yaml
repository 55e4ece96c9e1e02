defaults:
  - protocol
  - dataset: file # its settings apply to the entry "file" in datasets
  - annotation: top15
  - optimizer: sgd
  - scheduler: null
  - model: linear
  - trainer: auto
  - callbacks: null
  - logger: null
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

datasets: [digits]
methods: [bce, mae, gdf, luw]
seeds: [0]
annotations: [] # names, or settings laid over `annotation`: [top15,questions,{noise:0.5}]
settings: {} # by method; each value gets a column in the report: +settings.mlknn.k=[5,10]
ceiling: true # also run `supervised`, which is given the true labels
force: false # run finished jobs again
threads: null # per job; null shares the cores among the processes
gpus: null # such as [0,1]; null takes all visible ones
output_dir: outputs/sweep

hydra:
  run:
    dir: ${output_dir}
  sweep:
    dir: ${output_dir}/launcher/${now:%Y-%m-%d_%H-%M-%S-%f}
    subdir: ${hydra.job.num}
