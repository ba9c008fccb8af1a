"""Several agents on one machine, and what users get wrong."""

import select
import socket

import pytest

from harness import WORKERS, c10d, dumps, hold_until, sh, static

DUMP = WORKERS / "dump.py"


def messages(run):
    return [line for line in run.err.splitlines() if "waiting for" not in line]


def test_two_uneven_agents_on_one_host_count_each_other(launch, port):
    nodes = [launch(*static(port, 2, i), "--nproc-per-node", 2 + i, DUMP) for i in (0, 1)]
    workers = [dump["env"] for dump in dumps(*[node.expect() for node in nodes])]
    assert [env["PTLAUNCH_HOST_RANK"] for env in workers] == list("01234")
    assert {(env["PTLAUNCH_HOST_NPROC"], env["NDEV_PER_NODE"]) for env in workers} == {("5", "5")}


def test_nodes_start_in_any_order_and_say_whom_they_wait_for(launch, port):
    last = launch(*static(port, 3, 2), *sh("echo $RANK"))
    last.wait_for(f"waiting for node rank 0 at 127.0.0.1:{port}").wait_for("Connection refused")
    first = launch(*static(port, 3, 0), *sh("echo $RANK"))
    first.wait_for("waiting for 1 of 3 nodes").wait_for("missing node rank 1")
    middle = launch(*static(port, 3, 1), *sh("echo $RANK"))
    assert [node.expect().out for node in (first, middle, last)] == ["0\n", "1\n", "2\n"]


def test_the_wait_ends(launch, port):
    job = launch(*static(port, 2, 0), "--rdzv-conf", "timeout=2", DUMP).expect(75)
    assert "gave up after 2 s waiting for 1 of 2 nodes: missing node rank 1" in job.err


def test_a_signal_ends_the_wait(launch, port):
    job = launch(*c10d(port, 2), DUMP).wait_for("joined so far")
    job.process.terminate()
    job.expect(143)


def test_jobs_follow_each_other_on_one_port(launch, port):
    loop = ["sh", "-c", 'for job in $(seq 10); do "$@" || exit; done', "sh"]
    nodes = [launch(*static(port, 3, i), *sh("echo $RANK"), through=loop) for i in range(3)]
    assert [node.expect().out for node in nodes] == [f"{i}\n" * 10 for i in range(3)]


def test_proxy_variables_play_no_part(launch, port):
    """Two nodes, because a job of one node never starts gRPC."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = dict.fromkeys(["grpc_proxy", "http_proxy", "https_proxy"], url)
        env["GRPC_ENABLE_FORK_SUPPORT"] = 1
        flags = ["--rdzv-conf", "timeout=30", *sh("echo $https_proxy")]
        nodes = [launch(*static(port, 2, rank), *flags, env=env) for rank in (0, 1)]
        assert [node.expect().out for node in nodes] == [url + "\n"] * 2
        assert select.select([proxy], [], [], 0)[0] == [], "a node dialled the proxy"


def test_refused_newcomers_never_harm_the_job(launch, port, tmp_path):
    nodes = [launch(*static(port, 2, rank), *hold_until("go")) for rank in (0, 1)]
    nodes[1].wait_for_out("up")
    for flags, reason in [
        (static(port, 2, 1), "node rank 1 is already taken"),
        (static(port, 2, 0), "node rank 0 is already taken"),
        (static(port, 3, 2), "the job has --nnodes 2, not --nnodes 3"),
        ([*static(port, 2, 1), "--rdzv-id", "other"], "id is not --rdzv-id other"),
        ([*static(port, 2, 1), "--max-restarts", 1], "--max-restarts 0, not --max-restarts 1"),
        ([*static(port, 2, 1), "--store", "worker"], "--store launcher, not --store worker"),
        (c10d(port, 2), "--rdzv-backend static, not --rdzv-backend c10d"),
    ]:
        (message,) = messages(launch(*flags, DUMP).expect(77))
        assert reason in message
    (tmp_path / "go").touch()
    assert [node.expect().out for node in nodes] == ["up\n", "up\n"]


def test_a_range_of_nodes_grows(launch, port):
    flags = [*c10d(port, "1:2"), "--rdzv-conf", "last_call_timeout=0"]
    worker = sh("echo world $WORLD_SIZE; [ $WORLD_SIZE = 2 ] || sleep 600")
    first = launch(*flags, *worker).wait_for("world 1")
    assert launch(*flags, *worker).expect().out == "world 2\n"
    assert first.expect().out == "world 1\nworld 2\n"


@pytest.mark.parametrize(
    "mode", [lambda p: static(p, 1, 0), lambda p: static(p, 2, 0), lambda p: c10d(p, 2)]
)
def test_a_port_that_another_program_holds(launch, port, mode):
    with socket.create_server(("127.0.0.1", port)):
        (message,) = messages(launch(*mode(port), DUMP).expect(2))
    assert f"port {port} is in use by another program" in message


def test_a_port_that_another_job_holds(launch, port, tmp_path):
    first = launch("--master-port", port, *hold_until("go")).wait_for_out("up")
    assert "in use by another ptlaunch job" in launch("--master-port", port, DUMP).expect(2).err
    (tmp_path / "go").touch()
    first.expect()


def test_a_node_that_dials_another_program_says_so(launch, port):
    with socket.create_server(("127.0.0.1", port)):
        job = launch(*static(port, 2, 1), "--rdzv-conf", "timeout=1", DUMP).expect(75)
    assert "no ptlaunch coordinator answers there" in job.err


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [
        (["--nproc_per_nodes", 2, DUMP], 2, "did you mean --nproc-per-node?"),
        (
            ["--max-restarts", 3, "--nnodes", 2, "missing.py"],
            2,
            "cannot open the script missing.py",
        ),
        (["--nnodes", 2, "--node-rank", 2, DUMP], 2, "--node-rank 2: out of range"),
        (["--no-python", "no-such-program"], 127, "no-such-program: not found on PATH"),
        (["--no-python", DUMP], 126, "not executable"),
        (["--log-dir", DUMP, DUMP], 2, "cannot create a log folder"),
        (["--rdzv-conf", "colour=red", *sh("true")], 0, "ignoring the unknown key colour"),
    ],
)
def test_bad_input_gets_one_message(launch, arguments, code, reason):
    (message,) = launch(*arguments).expect(code).err.splitlines()
    assert message.startswith("ptlaunch: ")
    assert reason in message


def test_a_script_whose_interpreter_is_missing(launch, tmp_path):
    (tmp_path / "run.sh").write_text("#!/no/such/shell\n")
    (tmp_path / "run.sh").chmod(0o755)
    assert "check its #! line" in launch("--no-python", "./run.sh").expect(127).err
