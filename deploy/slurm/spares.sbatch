#!/usr/bin/env bash
# Usage: sbatch [--nodes N] spares.sbatch [ptlaunch's flags] SCRIPT [arguments]
# The job runs on all nodes but one, which takes over if another is lost.
#SBATCH --nodes=5
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --no-kill

exec ptlaunch --nnodes "$((SLURM_JOB_NUM_NODES - 1))" --max-restarts 5 --hang-timeout 900 "$@"
