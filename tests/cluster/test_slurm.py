"""Launches on a real SLURM."""

import json
import shlex

import pytest

from harness import PTLAUNCH, ROOT, WORKERS, sh, wait_until

CLUSTER = [3, "--slurm"]
GLOO = WORKERS / "all_reduce.py"

LOOP = "echo up; until [ -e done ]; do sleep 0.05; done"


def command(*words):
    return "exec " + shlex.join(map(str, [PTLAUNCH, *words]))


def run(hosts, program, options, *words, **more):
    return hosts.launch("head", *options.split(), *words, program=program, **more)


def batch(hosts, options, *words):
    """Its output goes where the Run's own does."""
    files = "--output=/dev/null --open-mode=append"
    script = f"exec >>batch.log 2>&1; {command(*words)}"
    return run(hosts, "sbatch", f"--wait {files} {options}", "--wrap", script)


def await_log(tmp_path, text, count):
    log = tmp_path / "batch.log"
    log.touch()
    wait_until(lambda: log.read_text().count(text) >= count, log.read_text)
    return log.read_text()


def nothing_left(hosts, names=("node1", "node2", "node3")):
    wait_until(lambda: not any(hosts.processes(host) for host in names))


def test_a_gloo_job_under_the_shipped_sbatch_script(hosts, tmp_path):
    env = {"PATH": f"{PTLAUNCH.parent}:/usr/bin:/bin"}
    run(
        hosts,
        "sbatch",
        "--wait -N3 --gpus-per-node=1 --output=out",
        ROOT / "deploy/slurm/train.sbatch",
        GLOO,
        env=env,
    ).expect()
    out = (tmp_path / "out").read_text()
    assert out.count("of 3, restarts 0") == 3
    assert out.count("ptlaunch: SLURM job 1 step 0: 3 nodes, meeting at node1:") == 1


@pytest.mark.parametrize(
    ("program", "options", "world"),
    [
        ("salloc", "-N3 -n7", 3),
        ("srun", "-N3 --ntasks-per-node=1", 3),
        ("srun", "-N3 -n4 -m cyclic", 4),
    ],
)
def test_a_gloo_job_restarts(hosts, program, options, world):
    job = run(
        hosts, program, options, PTLAUNCH, "--preload", "--max-restarts", 1, GLOO, env={"KILLS": 1}
    )
    assert job.expect().out.count(f"of {world}, restarts 1") == world


def test_ranks_get_distinct_devices(hosts):
    for program, options, world in [
        ("srun", "-N2 --ntasks-per-node=2 --gpus-per-node=2", 4),
        ("srun", "-N2 --ntasks-per-node=2 --gpus-per-task=1", 4),
        ("srun", "-N2 --gpus=3", 3),
        ("salloc", "-N3 --ntasks-per-node=2 --gpus-per-node=2", 6),
        ("salloc", "-N2 --ntasks-per-node=3 --gpus-per-task=1", 6),
        ("salloc", "-N2 --ntasks-per-node=2 --gpus-per-task=1 env -u SLURM_NTASKS", 4),
        ("salloc", "-N2 --gpus=5", 5),
        ("salloc", "-N2 --gpus=4", 4),
        ("salloc", "-N2 -n5 --gpus-per-task=1", 5),
        ("salloc", "-N2 -n4 --ntasks-per-gpu=1", 4),
        ("salloc", "-N1 -n2 --gpus-per-task=1 : -N1 -n3 --gpus-per-task=1", 5),
        ("salloc", "-N1 --gres=gpu:1 : -N2 --gres=gpu:2", 5),
    ]:
        worker = sh("echo $RANK $SLURMD_NODENAME $LOCAL_RANK $CUDA_VISIBLE_DEVICES")
        rows = sorted(
            map(
                str.split, run(hosts, program, options, PTLAUNCH, *worker).expect().out.splitlines()
            )
        )
        assert [int(row[0]) for row in rows] == list(range(world)), options
        devices = [(node, visible.split(",")[int(local)]) for _, node, local, visible in rows]
        assert devices == sorted(set(devices)), options


def test_a_workers_exit_code_becomes_the_jobs(hosts, tmp_path):
    worker = sh("[ $RANK = 2 ] && exit 42; exec sleep 600")
    batch(hosts, "-N3", *worker).expect(42)
    assert await_log(tmp_path, "job failed", 1).count("job failed: rank 2 (node3") == 1
    run(hosts, "srun", "-N3 -n6", PTLAUNCH, *worker).expect(42)


def test_two_steps_at_once_and_a_taken_port(hosts, tmp_path):
    worker = sh(f"echo port $MASTER_PORT; {LOOP}")
    # The second claims the first's ids, so it wants the same port.
    first = run(hosts, "srun", "-N2", PTLAUNCH, *worker).wait_for_out("up", 2)
    port = first.out.split()[1]
    steps = run(
        hosts,
        "salloc",
        "-N3",
        "sh",
        "-c",
        f"for i in 1 2; do ({command('--srun-args', '--overlap', *worker)}) & done; wait",
    ).wait_for_out("up", 6)
    (tmp_path / "done").touch()
    first.expect()
    assert (
        len({port} | {line for line in steps.expect().out.splitlines() if line.startswith("port")})
        == 3
    )

    (tmp_path / "done").unlink()
    squatter = hosts.launch("node1", "--nnodes", 2, "--master-port", port, *worker).wait_for(
        "waiting"
    )
    same_ids = ["env", "SLURM_JOB_ID=1", PTLAUNCH, *sh("echo $MASTER_PORT")]
    assert run(hosts, "srun", "-N3", *same_ids).expect().out.split() == [str(int(port) + 1)] * 3
    hosts.signal("node1", "ptlaunch", "TERM")
    squatter.expect(143)


@pytest.mark.parametrize(
    ("size", "scope"),
    [
        ("-N3", ""),
        ("-N3", "--batch"),
        ("-N1 --gres=gpu:3", "--batch"),
        ("-N1 --gres=gpu:3", "--full"),
    ],
)
def test_usr1_arrives_once_and_scancel_leaves_nothing(hosts, tmp_path, size, scope):
    (tmp_path / "count.py").write_text(
        "import os, signal, subprocess\n"
        "signals = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, signals)\n"
        "subprocess.run('setsid sleep 600 &', shell=True)\n"
        "os.write(1, b'up\\n')\n"
        "while (number := signal.sigwait(signals)) != signal.SIGTERM:\n"
        "    os.write(1, f'got {number.name}\\n'.encode())\n"
        "open('saved' + os.environ['RANK'], 'w')\n"
    )
    job = batch(hosts, size, "--shutdown-timeout", 1, "count.py")
    await_log(tmp_path, "up\n", 3)
    hosts.run("head", f"scancel --signal=USR1 {scope} 1")
    await_log(tmp_path, "got SIGUSR1", 3)
    # This one is relayed, and so comes after any second copy of the first.
    hosts.run("head", "scancel --signal=USR2 --batch 1")
    assert await_log(tmp_path, "got SIGUSR2", 3).count("got SIGUSR1") == 3
    hosts.run("head", "scancel 1")
    job.process.wait()
    nothing_left(hosts)
    assert len(list(tmp_path.glob("saved*"))) == 3


def test_a_signal_reaches_every_component_of_a_heterogeneous_job(hosts, tmp_path):
    worker = sh(f"trap 'echo warned' USR1; {LOOP}")
    script = f"echo $$ >pid; {command(*worker)}"
    job = run(hosts, "salloc", "-N1 : -N1 : -N1", "sh", "-c", script).wait_for_out("up", 3)
    hosts.run("head", f"kill -USR1 $(cat {tmp_path}/pid)")
    job.wait_for("warned", 3)
    (tmp_path / "done").touch()
    assert job.expect().out.count("warned") == 3


def test_a_requeued_job_starts_afresh(hosts, tmp_path):
    job = batch(
        hosts, "-N3 --requeue", "--history", "history", *sh(f"echo id $TORCHELASTIC_RUN_ID; {LOOP}")
    )
    await_log(tmp_path, "up\n", 3)
    hosts.run("head", "scontrol requeue 1")
    wait_until(lambda: hosts.run("head", "squeue -h -o %T") == "PENDING\n")
    (tmp_path / "done").touch()
    # SLURM holds it for the rig's cred_expire. If released at once, it is sometimes never run.
    log = await_log(tmp_path, "id slurm-1.0.1\n", 3)
    assert log.count("id slurm-1.0.0\n") == 3
    job.expect()
    story = json.loads(hosts.launch("head", "report", "history", "--json").expect().out)
    assert [g["outcome"] for g in story["generations"]] == ["cancelled", "succeeded"]
    assert [run["outcome"] for run in story["runs"]] == ["cancelled", "succeeded"]


def test_a_spare_replaces_a_lost_node(hosts, tmp_path):
    flags = [
        "--platform",
        "slurm",
        "--nnodes",
        2,
        "--max-restarts",
        1,
        "--rdzv-conf",
        "keep_alive_interval=1",
    ]
    job = batch(
        hosts,
        "-N3 --no-kill",
        *flags,
        *sh("echo on $SLURMD_NODENAME $RANK; [ $PTLAUNCH_GENERATION != 1 ] || exec sleep 600"),
    )
    await_log(tmp_path, "on node", 2)
    lost = "node2" if "on node2" in await_log(tmp_path, "is a spare", 1) else "node3"
    hosts.rig("crash", lost)
    job.expect()
    assert f"({lost}) was lost" in await_log(tmp_path, "on node", 4)


@pytest.mark.parametrize(("program", "copies"), [("salloc", 1), ("srun", 3)])
def test_a_job_of_one_node_runs_once_unless_the_users_own_srun_copies_it(hosts, program, copies):
    flags = ["--platform", "slurm", "--nnodes", 1]
    job = run(hosts, program, "-N3", PTLAUNCH, *flags, *sh("echo world $WORLD_SIZE"))
    assert job.expect().out == "world 1\n" * copies
