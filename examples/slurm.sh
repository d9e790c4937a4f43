#!/usr/bin/env bash
#SBATCH --job-name=gmagen
#SBATCH --array=1-8
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue

# One gmagen stage as a Slurm array. From a folder that every node can see:
#
#   made=$(sbatch --parsable slurm.sh synthesize --n 500000)
#   sbatch --dependency=afterok:"$made" slurm.sh filter
#
# For GPUs, add --gpus-per-task=1. If a task fails, submit the whole array again: finished shards
# are kept.
set -euo pipefail
exec gmagen "$@" --part "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
