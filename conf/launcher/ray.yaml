# A task for each job, on a cluster that is running. Its machines must share the files.
address: auto
cpus: 1
gpus: 0
