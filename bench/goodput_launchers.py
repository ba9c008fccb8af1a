"""How each launcher is set up for the goodput benchmark."""

from dataclasses import dataclass, field
from pathlib import Path

import measure
from goodput_rules import HANG_TIMEOUT, LAST_CALL, LEASE, RANKED_HOSTS
from measure import Command
from restarts import OWN_STORE

PORT = 29400
# No job runs out of restarts.
EVERY_JOB = ["--nproc-per-node", 1, "--max-restarts", 100]
# torchrun's default. The other peers are set to poll as often.
POLL = 0.1


@dataclass
class Launcher:
    name: str
    # What each host runs, without the script. {first} is the job's first host, {slot} is the
    # host's number in the job, and {folder} is the shared folder.
    command: Command
    # A key of LIBRARIES in goodput_step.py.
    library: str
    env: dict[str, str] = field(default_factory=dict)
    # A process that runs outside the job, on the host "head", which never fails.
    service: Command = ()
    # Whether the launcher runs on the spare from the start. If not, the benchmark acts as
    # Kubernetes would, and starts the launcher there when a host is lost.
    has_standby: bool = True
    # Fixed paths that the launcher takes to be on a disk of the host's own.
    local_folders: tuple[str, ...] = ()


def like_torchrun() -> list[object]:
    meet = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"{{first}}:{PORT}", "--rdzv-id", "job"]
    times = f"keep_alive_interval=1,keep_alive_max_attempt={LEASE},last_call_timeout={LAST_CALL}"
    return ["--nnodes", RANKED_HOSTS, *EVERY_JOB, *meet, "--rdzv-conf", times]


def ptlaunch(name: str, library: str, *flags: str) -> Launcher:
    own = ["--preload", "--hang-timeout", HANG_TIMEOUT, "--event-log-handler", "console", *flags]
    return Launcher(name, [measure.PTLAUNCH, *like_torchrun(), *own], library)


def torchrun() -> Launcher:
    """The process group's timeout, which the script sets under every launcher, ends a hang.

    A torchrun that waits on the spare would do harm. After a failure, whichever host is left out
    lands on the wait list, which restarts the workers again, often for 30 s or more.
    """
    command = [measure.TORCHRUN, *like_torchrun()]
    return Launcher("torchrun", command, "torch", OWN_STORE, has_standby=False)


def torchrun_with_defaults() -> Launcher:
    """As most people run it: without the short lease and last call of --rdzv-conf."""
    command = [measure.TORCHRUN, *like_torchrun()[:-2]]
    return Launcher("torchrun, default rendezvous", command, "torch", OWN_STORE, has_standby=False)


def ft_launcher(programs: Path) -> Launcher:
    """Hot spares and heartbeats as in its usage guide. nvrx-control lets it outlive node 0."""
    meet = [
        *("--nnodes", f"{RANKED_HOSTS}:{RANKED_HOSTS + 1}"),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", f"head:{PORT}", "--rdzv-id", "job"),
        *("--rdzv-conf", f"last_call_timeout={LAST_CALL}"),
    ]
    watch = [
        *("--monitor-interval", POLL, "--ft-workload-check-interval", POLL),
        *("--ft-rank-heartbeat-timeout", HANG_TIMEOUT, "--ft-initial-rank-heartbeat-timeout", 30),
        # There is no GPU whose memory it could wait for.
        *("--ft-gpu-memory-reclaim-timeout", 0),
    ]
    return Launcher(
        "ft_launcher",
        [programs / "ft_launcher", *meet, *EVERY_JOB, *watch],
        "nvrx",
        {"PYTHON_EXEC": str(programs / "python")},
        service=[programs / "nvrx-control", *meet, "--ft-enable-log-server", "false"],
    )


def dlrover(programs: Path) -> Launcher:
    """Its job master runs in local mode, since the full master needs Kubernetes or Ray.

    The full master replaces lost hosts, and looks for hangs of 2 minutes or more. Here the
    benchmark replaces the hosts, and the process group's timeout ends a hang.
    """
    master = [programs / "python", "-m", "dlrover.python.master.main", "--platform", "local"]
    flags = ["--nnodes", RANKED_HOSTS, *EVERY_JOB, "--monitor-interval", POLL]
    return Launcher(
        "DLRover",
        [programs / "dlrover-run", *flags, "--rdzv-conf", f"lastcall_timeout={LAST_CALL}"],
        "dlrover",
        {
            "PYTHON_EXEC": str(programs / "python"),
            "DLROVER_MASTER_ADDR": f"head:{PORT}",
            "ELASTIC_JOB_NAME": "job",
            "NODE_NUM": str(RANKED_HOSTS),
            "NODE_RANK": "{slot}",
            "NODE_ID": "{slot}",
        },
        service=[*master, "--port", PORT, "--node_num", RANKED_HOSTS, "--job_name", "job"],
        has_standby=False,
        local_folders=("/tmp/ckpt_sock", "/tmp/dlrover"),
    )


def launchers(peers: Path) -> dict[str, Launcher]:
    return {
        "ptlaunch": ptlaunch("ptlaunch", "ptlaunch", "--checkpoint-dir", "{folder}/saved"),
        "unchanged": ptlaunch("ptlaunch, script unchanged", "torch"),
        "torchrun": torchrun(),
        "defaults": torchrun_with_defaults(),
        "ft_launcher": ft_launcher(peers.absolute() / "ft_launcher/bin"),
        "dlrover": dlrover(peers.absolute() / "dlrover/bin"),
    }
