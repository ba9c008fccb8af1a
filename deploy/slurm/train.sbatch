#!/usr/bin/env bash
# Usage: sbatch [--nodes N] train.sbatch [ptlaunch's flags] SCRIPT [arguments]
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
# Five minutes before the limit, every worker gets USR1. Leave this out unless the script handles it.
#SBATCH --signal=B:USR1@300

# ptlaunch calls srun itself if the job has several nodes. exec lets ptlaunch get the signals that are sent to the batch script.
exec ptlaunch --max-restarts 2 \
  --report "ptlaunch-$SLURM_JOB_ID.json" --history "ptlaunch-$SLURM_JOB_ID.jsonl" "$@"
