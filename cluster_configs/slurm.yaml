# One SLURM job a worker, over TLS. The scheduler runs in the driver: see fit.sbatch.
kind: slurm
workers: 8
threads: 4      # per worker
memory: 16GB    # per worker
timeout: 30m    # for the jobs to start, and later for one to come back if all are lost
options:        # for dask_jobqueue.SLURMCluster's jobs
  walltime: "04:00:00"        # in quotes; a job that reaches it is replaced
  log_directory: dmvf-logs
  # queue: compute
  # account: my-project
  # interface: ib0            # the network to use, on the driver and the workers
  # shared_temp_directory: /shared/alice    # for the TLS keys, seen by all nodes; default: your home
  # job_script_prologue: [module load python]
