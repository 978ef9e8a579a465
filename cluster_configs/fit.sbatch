#!/bin/bash
# The driver as a SLURM job, which submits its workers as further jobs: sbatch cluster_configs/fit.sbatch
# The fit checkpoints as it goes. If the job is pre-empted SLURM requeues it, and the fit resumes.
# If it runs out of time (exit code 143), submit it again.
#SBATCH --job-name=dmvf-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# SIGTERM two minutes before the limit leaves time to checkpoint and to cancel the workers.
#SBATCH --signal=B:TERM@120

# With `exec`, the signal reaches dmvf and not the shell.
exec dmvf fit lce --content C.zarr --interactions U.zarr -o model.zarr --cluster cluster_configs/slurm.yaml
