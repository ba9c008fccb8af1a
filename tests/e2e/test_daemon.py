"""ptlaunch coordinator."""

import gzip
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from harness import NATIVE, WORKERS, daemon, hold_until, joining, sh, wait_until

HOLD = hold_until("done")


def jobs(launch, port, **options):
    return json.loads(launch("status", "--json", f"127.0.0.1:{port}", **options).expect().out)[
        "jobs"
    ]


def test_jobs_are_isolated_and_then_forgotten(launch, port, tmp_path):
    server = daemon(launch, port)
    steady = [launch(*joining(port, 2, "a"), *HOLD) for _ in range(2)]
    steady[0].wait_for_out("up")
    for code in (3, 0):  # The second run takes the same id.
        for node in [launch(*joining(port, 3, "b"), *sh(f"exit {code}")) for _ in range(3)]:
            node.expect(code)
    wait_until(lambda: [job["job_id"] for job in jobs(launch, port)] == ["a"])
    (tmp_path / "done").touch()
    assert [node.expect().out for node in steady] == ["up\n"] * 2
    assert "job b: generation 1 ended: rank" in server.stop(0).err


def test_killing_the_daemon_restarts_no_worker_and_loses_no_exchange(launch, port, tmp_path):
    server = daemon(launch, port)
    nodes = [launch(*joining(port, 2), *NATIVE, "barriers") for _ in range(2)]
    for node in nodes:
        node.wait_for("meeting")
    spares = [
        launch(*joining(port, 2), *NATIVE, "barriers").wait_for("is a spare") for _ in range(2)
    ]
    for _ in range(4):
        server.process.kill()
        server.expect(-9)
        server = daemon(launch, port)
        wait_until(
            lambda: [(len(j["nodes"]), j["waiting_for"]) for j in jobs(launch, port)] == [(4, None)]
        )
    (tmp_path / "enough").touch()
    assert [node.expect().err.count("meeting") for node in nodes + spares] == [1, 1, 0, 0]
    server.stop(0)


def test_node_0_can_be_lost(launch, port, tmp_path):
    server = daemon(launch, port)
    flags = [*joining(port, 2), "--max-restarts", 1]
    worker = sh(
        f"echo up; [ $PTLAUNCH_GENERATION = 1 ] && exec sleep 600; exec {sys.executable} {WORKERS}/all_reduce.py"
    )
    first, second = [launch(*flags, "--node-rank", rank, *worker) for rank in (0, 1)]
    first.wait_for_out("up")
    spare = launch(*flags, "--node-rank", 2, *worker).wait_for("is a spare")
    os.kill(first.agent_pid(), signal.SIGKILL)
    first.expect(137)
    assert "summed: rank 1 of 2, restarts 1" in second.expect().out
    assert "summed: rank 0 of 2" in spare.expect().out
    server.stop(0)


PACK = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}
OK, NOT_FOUND, TOO_LARGE, MALFORMED = 0, 5, 8, 13


def curl(port, method, encoding):
    """A command that makes a gRPC call as another program would."""
    headers = ["content-type: application/grpc", "te: trailers", f"grpc-encoding: {encoding}"]
    # With --disable, curl reads no ~/.curlrc.
    command = [Path(sys.executable).with_name("curl"), "--disable", "-sN", "--noproxy", "*"]
    command += ["--http2-prior-knowledge", "--data-binary", "@-", *(f"-H{h}" for h in headers)]
    return [*command, f"http://127.0.0.1:{port}/{method}"]


def call(port, method, message, encoding, cut=0):
    """Returns a call's status and reply. The last `cut` bytes of the packed message are left out."""
    command = [*curl(port, method, encoding), "--dump-header", "/dev/stderr"]
    packed = PACK[encoding](message)[: -cut or None]
    request = struct.pack(">?I", encoding != "identity", len(packed)) + packed
    done = subprocess.run(command, input=request, capture_output=True, check=False)
    return int(re.search(rb"grpc-status: (\d+)", done.stderr)[1]), done.stdout[5:]


@pytest.mark.parametrize("encoding", PACK)
def test_it_answers_grpc_health_checks(launch, port, encoding):
    server = daemon(launch, port)
    check, serving = "grpc.health.v1.Health/Check", b"\x08\x01"
    assert call(port, check, b"", encoding) == (OK, serving)
    assert call(port, check, b"\x0a\x05other", encoding) == (NOT_FOUND, b"")
    server.stop(0)


def test_a_health_watch_answers_and_stays_open(launch, port):
    server = daemon(launch, port)
    command = [*curl(port, "grpc.health.v1.Health/Watch", "identity"), "--max-time", "3"]
    watch = subprocess.run(command, input=bytes(5), capture_output=True, check=False)
    timed_out = 28
    assert (watch.returncode, watch.stdout[5:]) == (timed_out, b"\x08\x01")
    server.stop(0)


@pytest.mark.parametrize("encoding", PACK)
def test_a_request_is_read_only_if_it_is_whole_and_within_its_limit(launch, port, encoding):
    def field(tag, size):
        """A field of bytes that takes `size` bytes in all, with five for its tag and length."""
        length = [(size - 5) >> shift & 127 | (shift < 21) << 7 for shift in (0, 7, 14, 21)]
        return bytes([tag, *length]) + b"x" * (size - 5)

    def send(method, message, cut=0):
        return call(port, f"ptlaunch.v1.Coordinator/{method}", message, encoding, cut)

    server = daemon(launch, port)
    job_id = 0x12
    status, reply = send("Control", field(job_id, 16 << 10))
    assert (status, b"no such job" in reply) == (OK, True)
    assert send("Control", field(job_id, (16 << 10) + 1)) == (TOO_LARGE, b"")
    for method in ("Control", "Attend"):
        assert send(method, field(job_id, 20), cut=1) == (MALFORMED, b"")
    if encoding != "identity":
        assert send("Attend", field(job_id, (16 << 20) + 1)) == (TOO_LARGE, b"")
    assert send("Identify", b"")[0] == OK
    server.stop(0)


def test_past_a_limit_the_offender_is_refused_and_the_job_goes_on(launch, port, tmp_path):
    server = daemon(launch, port, "--max-jobs", 1, "--max-connections", 4)
    job = launch(*joining(port, 1, "a"), *HOLD).wait_for_out("up")
    assert "at its limit of 1 job" in launch(*joining(port, 1, "b"), *HOLD).expect(77).err
    callers = [
        socket.create_connection(("127.0.0.1", port), 60, ("127.0.0.9", 0)) for _ in range(5)
    ]
    assert callers[4].recv(1) == b""
    assert callers[3].recv(1) != b"", "gRPC greets a caller that it serves"
    assert jobs(launch, port)[0]["phase"] == "running"
    for caller in callers:
        caller.close()
    (tmp_path / "done").touch()
    assert job.expect().out == "up\n"
    server.stop(0)


def test_a_job_needs_an_id(launch, port):
    assert "--rdzv-id" in launch("--coordinator", f"127.0.0.1:{port}", *HOLD).expect(2).err


def test_a_newcomer_cannot_claim_a_job_from_a_restarted_daemon(launch, port, tmp_path):
    server = daemon(launch, port)
    job = launch(*joining(port, 1), *HOLD).wait_for_out("up")
    os.kill(job.agent_pid(), signal.SIGSTOP)
    server.stop(0)
    rival = launch(*joining(port, 1), *HOLD, env={"PTLAUNCH_TOKEN": "other"}).wait_for(
        "waiting for"
    )
    server = daemon(launch, port)
    os.kill(job.agent_pid(), signal.SIGCONT)
    assert rival.expect(77).out == ""
    (tmp_path / "done").touch()
    assert job.expect().out == "up\n"
    server.stop(0)


def test_a_killed_job_can_run_again_and_its_stragglers_stay_out(launch, port, tmp_path):
    server = daemon(launch, port)
    flags = [*joining(port, "1:2"), "--rdzv-conf", "keep_alive_interval=1,last_call_timeout=0"]
    killed = launch(*flags, *HOLD).wait_for_out("up")
    os.kill(killed.agent_pid(), signal.SIGKILL)
    killed.expect(137)
    server.wait_for("lost contact")

    flags += ["--max-restarts", 1]
    straggler = launch(*flags, *HOLD).wait_for_out("up")
    os.kill(straggler.agent_pid(), signal.SIGSTOP)
    server.wait_for("silent for")
    job = launch(*flags, "--max-restarts", 2, *HOLD).wait_for_out("up")
    os.kill(straggler.agent_pid(), signal.SIGCONT)
    assert "its job has ended" in straggler.expect(74).err
    (tmp_path / "done").touch()
    assert job.expect().out == "up\n"
    server.stop(0)
