"""The GPU suite. `./dev gpu-kit` packs it with all that it needs beside PyTorch and a driver:

    tar xf ptlaunch-gpu-suite.tar.gz && python ptlaunch-gpu-suite/tests/gpu/suite.py

With too few GPUs, ranks share them, and each poses to NCCL as a host of its own.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
PTLAUNCH = ROOT / "dist/bin/ptlaunch"
NATIVE = ROOT / "dist/tests/native"
JOB = ROOT / "tests/workers/gpu_job.py"
SHARED_GPU = {"NCCL_IB_DISABLE": "1", "NCCL_MNNVL_ENABLE": "0", "POSE_AS_HOSTS": "1"}
POSE = '[ -z "$POSE_AS_HOSTS" ] || export NCCL_HOSTID=host$RANK LOCAL_WORLD_SIZE=1; exec "$@"'
ENV = os.environ | {
    "PYTHON_EXEC": sys.executable,
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NDEV_PER_NODE": "2",
    "PTLAUNCH_TIMEOUT": "90",
}


def setUpModule():
    """Where CUDA is broken the suite must fail, because a skip would pass for a success."""
    try:
        total = torch.arange(4, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:
        raise AssertionError(f"CUDA does not work here: {error}") from None
    if total != 6:
        raise AssertionError(f"CUDA does not work here: 0 + 1 + 2 + 3 gave {total}")
    print(
        f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}, NCCL {torch.cuda.nccl.version()}",
        flush=True,
    )


def wrapped(*program):
    return ["--no-python", "sh", "-c", POSE, "sh", *program]


class Gpu(unittest.TestCase):
    def ptlaunch(self, *words, code=0, env=ENV):
        command = [str(word) for word in (PTLAUNCH, *words)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        self.assertEqual(done.returncode, code, f"\n{done.stdout[-3000:]}\n{done.stderr[-6000:]}")
        return done

    def job(self, nproc, *words, code=0):
        """The result also has the job's report."""
        env = ENV | SHARED_GPU if torch.cuda.device_count() < nproc else ENV
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            flags = ["--nproc-per-node", nproc, "--report", report]
            done = self.ptlaunch(*flags, *words, code=code, env=env)
            done.report = json.loads(report.read_text())
        return done

    def test_nvml_counts_the_gpus_that_torch_sees(self):
        plan = json.loads(self.ptlaunch("plan", "--json", "--nproc-per-node", "gpu").stdout)
        self.assertEqual(plan["world_size"], torch.cuda.device_count())

    def test_check_sums_over_every_group_and_names_the_transport(self):
        out = self.job(4, "--tp", 2, *wrapped(ROOT / "dist/lib/ptlaunch/check")).stdout
        self.assertEqual(out.count("sums right"), 3, out)
        self.assertRegex(out, "hosts +NCCL uses (P2P|SHM|TCP)")

    def test_native_collectives(self):
        flags = ["--mics-shard-size", 4, "--mics-hierarchical"]
        out = self.job(4, *flags, *wrapped(NATIVE, "collectives")).stdout
        self.assertEqual(out.count("passed"), 4)

    def test_a_native_call_ends_at_its_deadline(self):
        err = self.job(2, *wrapped(NATIVE, "stalled", "timeout=15"), code=1).stderr
        # Whether the call blocks or its kernel sticks depends on the algorithms that NCCL picks.
        self.assertRegex(err, "timed out after 15 s, trying to all-reduce|a collective timed out")

    def test_abort_ends_a_native_call(self):
        err = self.job(2, *wrapped(NATIVE, "stalled-abort"), code=1).stderr
        self.assertIn("Abort returned\nthe communicators were aborted: the program asked", err)

    def test_python_groups_on_nccl(self):
        flags = ["--mics-shard-size", 4, "--mics-hierarchical"]
        plan = self.ptlaunch("plan", "--json", "--seed", 7, "--nproc-per-node", 4, *flags).stdout
        options = {
            "backend": "nccl",
            "memory_fraction": 0.2,
            "nccl": {"mics_intra_node": {"min_ctas": 2}},
        }
        program = [sys.executable, ROOT / "tests/workers/every_group.py", plan, json.dumps(options)]
        self.assertEqual(self.job(4, *flags, *wrapped(*program)).stdout.count("checked"), 4)

    def test_the_examples_match_one_process_on_the_cpu(self):
        def last_loss(done):
            return float(re.findall(r"loss (\S+)", done.stdout)[-1])

        for script, flag in [("train_tp_dp.py", "--tp"), ("train_mics.py", "--mics-shard-size")]:
            example = [ROOT / "examples" / script, "--steps", 20]
            single = self.ptlaunch(flag, 1, *example, env=ENV | {"CUDA_VISIBLE_DEVICES": ""})
            parallel = self.job(4, flag, 2, "--preload", JOB, "example", *example)
            self.assertEqual(parallel.stdout.count("it ran on nccl"), 4)
            self.assertAlmostEqual(last_loss(parallel) / last_loss(single), 1, places=3)

    def test_checkpoint_replays_dropout_on_the_gpu(self):
        self.assertIn("same mask", self.job(1, JOB, "dropout").stdout)

    def test_preloaded_workers_restart_after_one_is_killed(self):
        done = self.job(2, "--preload", "--max-restarts", 1, JOB, "killed")
        self.assertEqual(done.stdout.count("generation 2 has the sum 3, forked"), 2, done.stderr)
        first, second = done.report["generations"]
        self.assertEqual((first["cause"]["rank"], first["cause"]["signal"]), (1, 9))
        self.assertIsNone(second["cause"])

    def test_gpu_tensors_are_saved_through_pinned_memory_and_restored(self):
        def results(kill_in):
            program = ["env", f"KILL_IN={kill_in}", sys.executable, JOB, "saving"]
            done = self.job(2, "--max-restarts", 1, *wrapped(*program))
            return re.findall(r"from step (\d), with (\d) pinned slots: (.*)", done.stdout)

        undisturbed, resumed = results(0), results(1)
        self.assertEqual([found[:2] for found in resumed], [("2", "2")] * 2)
        self.assertEqual([found[2] for found in resumed], [found[2] for found in undisturbed])

    def test_a_hang_ends_the_job(self):
        done = self.job(2, "--hang-timeout", 10, JOB, "stuck", code=76)
        self.assertEqual(done.stdout.count("generation 1 has the sum 3"), 2)
        self.assertRegex(done.stderr, r"gpu_job.py.* in stuck")


if __name__ == "__main__":
    # When set-up fails, unittest's own exit code is the one for "there were no tests".
    sys.exit(0 if unittest.main(verbosity=2, exit=False).result.wasSuccessful() else 1)
