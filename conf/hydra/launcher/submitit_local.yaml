# The plugin's settings, but for its limit of 60 minutes a job.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher
submitit_folder: ${hydra.sweep.dir}/.submitit/%j
timeout_min: 525600 # a year: the plugin has no way to say "never"
cpus_per_task: null
gpus_per_node: null # null shows each job the GPUs that the sweep sees
tasks_per_node: 1
mem_gb: null
nodes: 1
name: ${hydra.job.name}
stderr_to_stdout: false
