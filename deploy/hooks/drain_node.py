#!/usr/bin/env python3
"""Drains a sick node in SLURM, so that no later job gets the node.

sbatch spares.sbatch --on-event /path/to/drain_node.py train.py

Only a SLURM operator may drain a node. The running job keeps its allocation.
"""

import json
import subprocess
import sys

event = json.load(sys.stdin)
# Strikes can come from a bug in the script, which must not take a node out of the cluster.
if event["ground"] == "sick" and event["slurm_node"]:
    reason = f"ptlaunch job {event['job_id']}: {event['reason']}"
    node = event["slurm_node"]
    # The words go to scontrol as they are, and no shell reads them.
    subprocess.run(
        ["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}"], check=True
    )
