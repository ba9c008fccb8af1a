"""The GPU suite. It needs only this folder, tests/workers, examples/, a dist/, and PyTorch with NCCL:

        ./dev gpu-kit               # where it was built
    python tests/gpu/suite.py   # where the GPU is

With too few GPUs, ranks share them, and each poses to NCCL as a host of its own.
"""

import json
import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
PTLAUNCH = ROOT / "dist/bin/ptlaunch"
SHARED_GPU = "NCCL_HOSTID=host$RANK NCCL_IB_DISABLE=1 NCCL_MNNVL_ENABLE=0 LOCAL_WORLD_SIZE=1"
ENV = os.environ | {
    "PYTHON_EXEC": sys.executable,
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NDEV_PER_NODE": "2",
    "PTLAUNCH_TIMEOUT": "90",
}


def ptlaunch(*words):
    command = [str(word) for word in (PTLAUNCH, *words)]
    return subprocess.run(
        command, env=ENV, stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout


def run(nproc, flags, *program):
    posing = SHARED_GPU if torch.cuda.device_count() < nproc else ""
    return ptlaunch(
        "--nproc-per-node",
        nproc,
        *flags,
        "--no-python",
        "sh",
        "-c",
        f'{posing} exec "$@"',
        "sh",
        *program,
    )


@unittest.skipUnless(torch.cuda.is_available(), "it needs a GPU")
class Gpu(unittest.TestCase):
    def test_nvml_counts_the_gpus_that_torch_sees(self):
        plan = json.loads(ptlaunch("plan", "--json", "--nproc-per-node", "gpu"))
        self.assertEqual(plan["world_size"], torch.cuda.device_count())

    def test_native_all_reduce_over_every_group(self):
        out = run(4, ["--tp", 2], ROOT / "dist/lib/ptlaunch/check")
        self.assertEqual(out.count("sums right"), 3, out)

    def test_native_collectives_and_deadline(self):
        native = [ROOT / "dist/tests/native"]
        out = run(4, ["--mics-shard-size", 4, "--mics-hierarchical"], *native, "collectives")
        self.assertEqual(out.count("passed"), 4)
        with self.assertRaises(subprocess.CalledProcessError) as caught:
            run(2, [], *native, "deserted", "timeout=20")
        self.assertEqual(caught.exception.returncode, 1)

    def test_python_groups_on_nccl(self):
        flags = ["--mics-shard-size", 4, "--mics-hierarchical"]
        plan = ptlaunch("plan", "--json", "--seed", 7, "--nproc-per-node", 4, *flags)
        options = {
            "backend": "nccl",
            "memory_fraction": 0.2,
            "nccl": {"mics_intra_node": {"min_ctas": 2}},
        }
        out = run(
            4,
            flags,
            sys.executable,
            ROOT / "tests/workers/every_group.py",
            plan,
            json.dumps(options),
        )
        self.assertEqual(out.count("checked"), 4)

    def test_the_examples_match_a_single_process(self):
        for script, flag in [("train_tp_dp.py", "--tp"), ("train_mics.py", "--mics-shard-size")]:
            program = [sys.executable, ROOT / "examples" / script, "--steps", 20]
            single, parallel = (
                float(re.findall(r"loss (\S+)", run(nproc, [flag, size], *program))[-1])
                for nproc, size in [(1, 1), (4, 2)]
            )
            self.assertAlmostEqual(parallel / single, 1, places=3)


if __name__ == "__main__":
    unittest.main(verbosity=2)
