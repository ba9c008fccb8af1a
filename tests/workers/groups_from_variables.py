"""Builds the groups that a plan lists, and checks them against this rank's variables."""

import json
import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
seen = {}
for name, table in json.loads(sys.argv[1]).items():
    group, _ = dist.new_subgroups_by_enumeration(table)
    size = int(os.environ[f"PTLAUNCH_{name.upper()}_SIZE"])
    members = torch.zeros(size, dtype=torch.int64)
    members[int(os.environ[f"PTLAUNCH_{name.upper()}_RANK"])] = rank
    dist.all_reduce(members, group=group)
    seen[name] = members.tolist()
os.write(1, f"{json.dumps({'env': {'RANK': rank}, 'groups': seen})}\n".encode())
dist.destroy_process_group()
