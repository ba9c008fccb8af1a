import struct
from pathlib import Path

import pytest

from harness import TORCHRUN, WORKERS, dumps, sh, static

GREETING = "00cef7853c"
OLD_GREETING = (b"\x03" + struct.pack("<Q5sq", 5, b"init/", 1)).hex()
RAW = WORKERS / "raw_store_client.py"


def test_pytorchs_client_gets_the_same_results_as_from_pytorchs_server(launch):
    flags = ["--local-addr", "127.0.0.1", WORKERS / "store_operations.py"]
    ours = launch(*flags).expect().out.splitlines()
    assert "get: [b'value', b'', True]" in ours
    assert "wait timed out: 'DistStoreError'" in ours
    assert ours[-1] == f"barrier: {[None] * 8}"
    assert ours == launch(*flags, program=TORCHRUN).expect().out.splitlines()


def test_a_client_that_reads_late_loses_nothing_and_holds_up_nobody(launch):
    assert launch(WORKERS / "slow_store_client.py").expect().out.split() == ["1", "2", "100", "3"]


def test_each_generation_starts_empty_even_on_the_same_port(launch, port):
    add_one = GREETING + (b"\x04" + struct.pack("<Q1sq", 1, b"n", 1)).hex()
    job = launch(*static(port, 1, 0), "--max-restarts", 2, RAW, add_one, 1).expect(1)
    assert job.out == "reply: 0100000000000000\n" * 3


def test_only_a_port_that_the_user_named_is_used_again(launch, port):
    worker = ["--max-restarts", 1, *sh("echo $MASTER_PORT; false")]
    assert len(set(launch(*worker).expect(1).out.split())) == 2
    assert launch("--master-port", port, *worker).expect(1).out.split() == [str(port)] * 2


def test_an_old_client_gets_the_fallback_without_spending_a_restart(launch, tmp_path):
    job = launch("--log-dir", "logs", "--tee", 1, RAW, OLD_GREETING, 1).expect()
    assert "torch 2.1 or older" in job.err
    assert job.out == "[default0]:the store is rank 0's, restarts 0\n"
    attempts = sorted(path.name for path in tmp_path.glob("logs/*/*"))
    assert attempts == ["attempt_0", "attempt_0_generation_2"]


def test_an_unknown_opcode_is_reported_and_the_next_restart_switches(launch):
    job = launch("--max-restarts", 1, RAW, GREETING + "63", 1).expect()
    assert "opcode 99 is unknown" in job.err
    assert "--store worker" in job.err
    assert job.out == "reply: \nthe store is rank 0's, restarts 1\n"


@pytest.mark.parametrize(
    ("junk", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n".hex(), "not a PyTorch store client"),
        (GREETING * 2, "VALIDATE came twice"),
        (GREETING + "03" + "ff" * 8, "over the limit of 8192"),
    ],
)
def test_junk_is_closed_and_the_job_goes_on(launch, junk, reason):
    job = launch(RAW, junk, 0).expect()
    assert job.out == "reply: \n"
    assert reason in job.err
    assert "restarting" not in job.err


def test_a_one_node_job_listens_on_loopback_only(launch, port):
    flags = [*static(port, 1, 0, address="no-such-host.invalid")]
    assert (
        dumps(launch(*flags, WORKERS / "dump.py").expect())[0]["env"]["MASTER_ADDR"] == "127.0.0.1"
    )
    tables = " ".join(str(path) for path in Path("/proc/net").glob("tcp*"))
    sockets = [
        line.split() for line in launch(*flags, *sh(f"cat {tables}")).expect().out.splitlines()
    ]
    listening = [row[1] for row in sockets if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    assert listening == [f"0100007F:{port:04X}"]
