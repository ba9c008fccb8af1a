#!/usr/bin/env bash
# Usage: sbatch [--nodes N] spares.sbatch [ptlaunch's flags] SCRIPT [arguments]
# The job runs on all nodes but one, which takes over from a node that is lost or bad.
#SBATCH --nodes=5
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
# Without this, SLURM ends the whole job when one node is lost.
#SBATCH --no-kill
# If this script's own node is lost and the others cannot go on, ptlaunch requeues the job.
#SBATCH --requeue
#SBATCH --open-mode=append

# Put no command after this one: if this script's node is lost, the job goes on but the script does not.
exec ptlaunch --nnodes "$((SLURM_JOB_NUM_NODES - 1))" --max-restarts 5 --hang-timeout 900 \
  --report "ptlaunch-$SLURM_JOB_ID.json" --history "ptlaunch-$SLURM_JOB_ID.jsonl" "$@"
