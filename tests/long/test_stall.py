"""What happens with the default limits, which take minutes to pass."""

import time

from harness import WORKERS


def test_with_no_flag_a_stall_gets_one_notice_and_is_left_running(launch):
    job = launch("--nproc-per-node", 2, "--preload", WORKERS / "paced.py", "stuck", "gloo", 60)
    time.sleep(150)
    assert "no progress" not in job.err
    job.wait_for("The job is left running")
    assert "rank 1 " in job.err.splitlines()[-1]
    time.sleep(30)
    assert job.err.count("warning: no progress for 18") == 1
    assert "2 ranks were stopped" in job.stop().err
