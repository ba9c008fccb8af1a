"""Tokens and mutual TLS."""

import contextlib
import socket
import struct

from harness import NATIVE, c10d, daemon, hold_until, joining, sh, static

HOLD = hold_until("done")
SECRET = "s3cret-value"


def test_a_job_token_guards_the_job_and_never_shows(launch, port, tmp_path):
    (tmp_path / "token").write_text(SECRET + "\r\n")
    flags = [*c10d(port, 2), "--report", "report", "--tee", 3, "--log-dir", "logs"]
    worker = sh("env; cat /proc/$PPID/cmdline")
    host = launch(*flags, "--token-file", "token", *worker, env={"LOGLEVEL": "INFO"}).wait_for(
        "waiting for"
    )
    for token in (None, SECRET + "x"):
        assert (
            "the job's token differs"
            in launch(*flags, *worker, env={"PTLAUNCH_TOKEN": token}).expect(77).err
        )
    other = launch(*flags, *worker, env={"PTLAUNCH_TOKEN": SECRET})
    assert "RANK=" in other.expect().out + host.expect().out
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "token"]
    assert [path for path in written if SECRET.encode() in path.read_bytes()] == []


def test_a_daemon_admits_by_its_token_and_guards_each_job_by_its_own(launch, port, tmp_path):
    server = daemon(launch, port, env={"PTLAUNCH_TOKEN": "door"})

    def join(job_id, door, token):
        env = {"PTLAUNCH_COORDINATOR_TOKEN": door, "PTLAUNCH_TOKEN": token}
        return launch(*joining(port, 1, job_id), *HOLD, env=env)

    jobs = [
        join("a", "door", "mine").wait_for_out("up"),
        join("b", None, "door").wait_for_out("up"),
    ]
    assert "the coordinator's token differs" in join("a", None, "mine").expect(77).err
    assert "the job's token differs" in join("a", "door", "yours").expect(77).err
    (tmp_path / "done").touch()
    assert [job.expect().out for job in jobs] == ["up\n"] * 2
    server.stop(0)


def test_an_open_daemon_stays_on_loopback(launch, port):
    assert "or say --insecure" in launch("coordinator", "--listen", f":{port}").expect(2).err


def test_tls_checks_both_sides(launch, port, tls, tmp_path):
    host = launch(*static(port, 2, 0), *tls("node"), *HOLD).wait_for("waiting for")
    brief = [*static(port, 2, 1), "--rdzv-conf", "timeout=2"]
    for node in [
        launch(*brief, *flags, *HOLD) for flags in ([], tls("stranger"), tls("node", "stranger"))
    ]:
        assert node.expect(75).out == ""
    other = launch(*static(port, 2, 1), *tls("node"), *HOLD).wait_for_out("up")
    assert "2 ranks on 2 nodes" in launch("status", f"127.0.0.1:{port}").expect().out
    (tmp_path / "done").touch()
    host.expect()
    other.expect()


def test_bad_tls_files_are_named(launch, tls):
    mixed = [*tls("node"), "--tls-key", "stranger.key"]
    assert "--tls-key" in launch(*mixed, *HOLD).expect(2).err
    assert "No such file" in launch(*tls("node", "absent"), *HOLD).expect(2).err
    assert "TLS needs all of" in launch("--tls-ca", "ca.pem", *HOLD).expect(2).err


def test_junk_on_the_worker_socket_harms_nothing(launch, tmp_path):
    job = launch(
        "--nproc-per-node",
        2,
        *sh(f"echo up $PTLAUNCH_SOCKET; until [ -e done ]; do sleep 0.02; done; {NATIVE[1]} host"),
    )
    name = job.wait_for_out("up ", 2).out.split()[1]
    for junk in (struct.pack("=3i", 8, 99, 0), struct.pack("=I", 2**32 - 1) + bytes(1_100_000)):
        with socket.socket(socket.AF_UNIX) as caller, contextlib.suppress(ConnectionError):
            caller.settimeout(60)
            caller.connect("\0" + name)
            caller.sendall(junk)
            assert caller.recv(1) == b""
    (tmp_path / "done").touch()
    assert job.expect().out.count("passed") == 2
