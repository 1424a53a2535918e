#!/bin/bash
# Runs a script that uses Checkpoints until it is done, over as many allocations as that takes.
# Usage: sbatch train.slurm resumable.py [ARGUMENTS]
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes must be enough for one rollout, its update and a checkpoint.
#SBATCH --signal=USR1@300

trap : TERM # when the job is pre-empted, wait for the trainer to save
srun python "$@"
status=$?
if ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
else
  exit $status
fi
