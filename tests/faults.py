"""Runs tests/workers/faulty.py on two nodes, and judges whom the report names."""

import json
from dataclasses import dataclass

from harness import WORKERS, static

# For each fault, the verdict that it should get. A rank that raised an error needs none.
VERDICTS = {
    "loader": "never_arrived",
    "backward": "never_arrived",
    "before_init": "never_arrived",
    "gil": "unresponsive",
    "sigstop": "unresponsive",
    "skipped": "mismatch",
    "swapped": "mismatch",
    "shape": "mismatch",
    "three_groups": "never_arrived",
    "raise": None,
}


@dataclass
class Outcome:
    fault: str
    culprit: int
    generation: dict

    @property
    def cause(self):
        return self.generation["cause"]

    @property
    def verdict(self):
        return (self.cause["hang"] or {}).get("verdict")

    @property
    def named(self):
        return {self.cause["rank"], *(self.cause["hang"] or {}).get("suspects", [])} - {None}


def start(launchers, port, backend, plan, *flags, address="127.0.0.1", env=None):
    """Each (fault, culprit) of the plan gets a generation. `launchers` has one function for each node."""
    flags = ["--nproc-per-node", 2, "--preload", "--max-restarts", len(plan) - 1, *flags]
    worker = [WORKERS / "faulty.py", backend, *(f"{fault}:{rank}" for fault, rank in plan)]
    return [
        launch(
            *static(port, 2, node, address),
            *["--report", f"report{node}", *flags, *worker],
            env=(env or {}) | {"CUDA_VISIBLE_DEVICES": f"{2 * node},{2 * node + 1}"},
        )
        for node, launch in enumerate(launchers)
    ]


def outcomes(nodes, folder, plan):
    for node in nodes:
        node.process.wait(60 + 30 * len(plan))
    generations = json.loads((folder / "report0").read_text())["generations"]
    assert [g["cause"] is not None for g in generations] == [True] * len(plan), str(nodes[0])
    return [Outcome(*entry, g) for entry, g in zip(plan, generations, strict=True)]


def expect_culprits(found):
    summaries = "\n".join(outcome.cause["summary"] for outcome in found)
    assert [(o.fault, o.cause["rank"], o.named) for o in found] == [
        (o.fault, o.culprit, {o.culprit}) for o in found
    ], summaries
    assert [o.verdict for o in found] == [VERDICTS[o.fault] for o in found], summaries
