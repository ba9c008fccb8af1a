import json
import random
import time

from harness import WORKERS, joining, wait_until, weights

CLUSTER = [4]
KILLS = 50
STEPS = 20 * (KILLS + 1)


def test_a_job_survives_50_kills_with_the_same_weights(hosts, launch, tmp_path):
    script = ["--preload", WORKERS / "checkpointing.py", STEPS]
    allowed, reached = tmp_path / "allowed", tmp_path / "reached"
    allowed.write_text("." * STEPS)
    undisturbed = weights(launch("--nproc-per-node", 3, *script).expect())
    (tmp_path / "checkpoint").unlink()
    allowed.write_text("")
    reached.write_text("")

    def start(host):
        if host == "head":
            return hosts.launch(host, "coordinator", "--listen", ":29400", "--insecure")
        return hosts.launch(
            host,
            *joining(29400, 3, host="head"),
            "--max-restarts",
            200,
            *script,
            env={"OMP_NUM_THREADS": 1},
        )

    def allow_and_await_a_step(steps):
        before = len(allowed.read_text())
        with allowed.open("a") as file:
            file.write("." * steps)
        wait_until(
            lambda: len(reached.read_text()) > before, lambda: "\n".join(map(str, runs.values()))
        )

    def members():
        asked = hosts.launch("head", "status", "--json")
        jobs = json.loads(asked.out)["jobs"] if asked.process.wait() == 0 else []
        return [node["host"] for job in jobs for node in job["nodes"] if node["state"] == "running"]

    runs = {host: start(host) for host in ("head", "node1", "node2", "node3", "node4")}
    chance = random.Random(0)
    for _ in range(KILLS):
        allow_and_await_a_step(20)
        time.sleep(chance.uniform(0, 0.05))
        victim = chance.choice(["worker", "agent", "daemon"])
        host = "head" if victim == "daemon" else chance.choice(wait_until(members))
        name = "python" if victim == "worker" else "ptlaunch"
        pids = [int(pid) for pid, found in hosts.processes(host).items() if found.startswith(name)]
        hosts.run(
            host, f"kill -KILL {max(pids)}"
        )  # The youngest: not the preloader, nor the keeper.
        if victim != "worker":
            runs[host].process.wait()
            runs[host] = start(host)
    allow_and_await_a_step(20)

    server = runs.pop("head")
    assert len(undisturbed) == 3
    assert weights(*[run.expect() for run in runs.values()]) == undisturbed
    hosts.signal("head", "ptlaunch", "TERM")
    server.expect()
    assert not any(hosts.processes(host) for host in runs)
