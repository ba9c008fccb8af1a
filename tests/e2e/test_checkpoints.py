"""The launcher's part in checkpoints. The workers save bytes, so they start in milliseconds."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from checkpoints import flip_bit, restored, script, slot_with, slots, steps_in
from harness import NATIVE, daemon, fetch, free_port, joining, static, wait_until

TWO = ["--nproc-per-node", 2]
FOLDER = ["--checkpoint-dir", "saved"]


def without_launcher(launch, code, **env):
    _, program, *arguments = script(code)
    return launch(*arguments, program=program, env={"PTLAUNCH_CHECKPOINT_DIR": "saved"} | env)


@pytest.fixture(params=["with an agent", "without"])
def alone(request, launch):
    """Runs one rank with the folder."""
    if request.param == "without":
        return lambda code: without_launcher(launch, code)
    return lambda code: launch(*FOLDER, *script(code))


def test_the_c_api_resumes_from_memory_and_then_from_disk(launch, tmp_path):
    flags = [*TWO, *FOLDER, "--max-restarts", 1, "--report", "report", *NATIVE, "checkpoints"]
    first = launch(*flags, env={"FAIL_FIRST": 1}).expect()
    assert first.out.count("has step 2 of 4000 bytes") == 2
    assert "restored step 2 from memory" in first.err
    before, after = (
        g["checkpoints"] for g in json.loads((tmp_path / "report").read_text())["generations"]
    )
    assert (before["restored_step"], before["safe_step"]) == (None, 2)
    assert (after["restored_step"], after["restored_from"], after["disk_step"]) == (2, "memory", 5)
    assert "restored step 5 from disk" in launch(*flags).expect().err
    assert (
        "plain bytes cannot be divided among 1"
        in launch(*FOLDER, *NATIVE, "checkpoints").expect(1).err
    )


@pytest.mark.parametrize("end", ["success", "failure", "SIGTERM", "stop"])
def test_the_last_save_reaches_the_disk_after_the_workers_are_gone(launch, port, tmp_path, end):
    code = f"save(1, 2, 3); hold(); {end == 'failure'} and die()"
    nodes = [launch(*static(port, 2, i), *TWO, *FOLDER, *script(code)) for i in range(2)]
    for node in nodes:
        node.wait_for("holding", 2)
    assert not (tmp_path / "saved").exists()
    if end == "SIGTERM":
        for node in nodes:
            node.process.terminate()
    elif end == "stop":
        launch("stop", f"127.0.0.1:{port}").expect()
    else:
        (tmp_path / "go").touch()
    for node in nodes:
        node.expect({"success": 0, "failure": 137}.get(end, 143))
    assert os.listdir(tmp_path / "saved") == ["step-3"]
    assert len(os.listdir(tmp_path / "saved/step-3")) == 5
    assert (
        restored(launch("--nproc-per-node", 4, *FOLDER, *script("restore()")).expect()) == [3] * 4
    )


def test_the_last_save_reaches_the_disk_without_a_coordinator(launch, port, tmp_path):
    server = daemon(launch, port)
    nodes = [launch(*joining(port, 2), *FOLDER, *script("save(1, 2); hold()")) for _ in range(2)]
    for node in nodes:
        node.wait_for("holding")
    server.process.kill()
    for node in nodes:
        node.stop()
    assert steps_in(tmp_path / "saved")[-1] == 2


def test_a_save_just_before_the_exit_is_not_overtaken_by_the_news_of_that_exit(launch, tmp_path):
    # On one CPU, an idle thread gives way to each thread that it wakes. The worst order comes about
    # if the agent's first thread is idle, and so are the last two, which serve checkpoints.
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    slow_down = (
        "threads = sorted(map(int, os.listdir(f'/proc/{os.getppid()}/task')));"
        "[os.sched_setscheduler(t, os.SCHED_IDLE, os.sched_param(0)) for t in (os.getppid(), *threads[-2:])]"
    )
    for step in range(2, 22, 2):
        # The slot is large, so that the worker has exited before the slot has its checksum.
        begin = f"call('checkpoint_begin', context, c_int64({step}), c_size_t(128 << 20), 0, byref(c_size_t()))"
        code = f"save({step - 1}); wait(); {begin}; {slow_down}; call('checkpoint_end', context); os._exit(0)"
        launch(*FOLDER, *script(code), through=one_cpu).expect()
        assert steps_in(tmp_path / "saved")[-1] == step
    shutil.rmtree(tmp_path / "saved")


def test_a_save_in_the_grace_period_counts(launch, tmp_path):
    code = "save(1); signal.signal(15, lambda *_: (save(2), wait(), say('waited'), exit())); hold()"
    run = launch(*TWO, *FOLDER, *script(code)).wait_for("holding", 2).stop()
    assert run.out.count("waited") == 2
    assert steps_in(tmp_path / "saved") == [2]


def test_saves_go_on_under_a_new_daemon(launch, port, tmp_path):
    server = daemon(launch, port)
    code = "done = restore(); done or (save(1, 2), hold(), save(3, 4), wait(), rank and die())"
    nodes = [launch(*joining(port, 2), "--max-restarts", 1, *script(code)) for _ in range(2)]
    for node in nodes:
        node.wait_for("holding")
    server.process.kill()
    server.process.wait()
    server = daemon(launch, port)
    (tmp_path / "go").touch()
    assert restored(*[node.expect() for node in nodes]) == [-1, -1, 4, 4]
    server.stop(0)


def test_old_steps_are_pruned_and_other_folders_are_left(alone, tmp_path):
    (tmp_path / "saved/notes").mkdir(parents=True)
    alone("[(save(step), wait()) for step in (1, 2, 10, 10)]").expect()
    assert sorted(os.listdir(tmp_path / "saved")) == ["notes", "step-10", "step-2"]


def test_the_folder_of_one_step_is_not_taken_for_an_empty_folder(launch):
    launch(*FOLDER, *script("save(1)")).expect()
    run = launch("--checkpoint-dir", "saved/step-1", *script("restore()")).expect(1)
    assert "step-1 is the folder of one step" in run.err


def test_a_second_job_replaces_a_step_of_the_first(alone, tmp_path):
    alone("save(1)").expect()
    alone("save(1, size=5000)").expect()
    assert (tmp_path / "saved/step-1/rank-00000.safetensors").stat().st_size > 5000


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda step: flip_bit(step / "rank-00000.safetensors"), "its checksum is wrong"),
        (lambda step: os.truncate(step / "rank-00000.safetensors", 10), "it has 10 bytes, and not"),
        (lambda step: (step / "rank-00000.safetensors").unlink(), "No such file"),
        (lambda step: (step / "manifest.json").write_text("{"), "manifest.json is malformed"),
        (lambda step: (step / "manifest.json").unlink(), "manifest.json: No such file"),
    ],
)
def test_a_damaged_step_is_reported_and_none_left_is_an_error(alone, tmp_path, damage, message):
    alone("save(1); wait(); save(2)").expect()
    damage(tmp_path / "saved/step-2")
    run = alone("restore()").expect()
    assert restored(run) == [1]
    assert re.search(f"cannot use step 2 from disk: .*{message}", run.err)
    damage(tmp_path / "saved/step-1")
    run = alone("restore()").expect(1)
    assert re.search(f"no checkpoint can be restored: .*{message}", run.err)
    assert steps_in(tmp_path / "saved") == [1, 2]


@pytest.mark.parametrize("place", ["slot", "file"])
def test_damage_after_the_agents_check_is_found_by_the_worker(launch, tmp_path, place):
    launch(*FOLDER, *script("save(1)")).expect()
    first = "restore()" if place == "file" else "save(2); wait()"
    run = launch(*FOLDER, *script(f"{first}; hold(); restore()")).wait_for("holding")
    flip_bit(
        tmp_path / "saved/step-1/rank-00000.safetensors"
        if place == "file"
        else slots(run.agent_pid())[0]
    )
    (tmp_path / "go").touch()
    assert "for rank 0 is damaged" in run.expect(1).err


def test_a_step_that_one_rank_cannot_read_is_not_skipped_without_a_launcher(launch, tmp_path):
    without_launcher(launch, "save(1, 2)").expect()
    (tmp_path / "saved/step-2/rank-00000.safetensors").unlink()
    (tmp_path / "saved/step-2/rank-00000.safetensors").mkdir()
    assert "Is a directory" in without_launcher(launch, "restore()").expect(1).err


def test_a_damaged_slot_gives_way_to_the_step_before_and_then_to_an_error(launch, tmp_path):
    code = "restore(); save(*range(generation, 3)); wait(); hold(f'go{generation}'); rank and die(); time.sleep(600)"
    run = launch(*TWO, "--max-restarts", 2, *script(code)).wait_for("holding", 2)
    flip_bit(slot_with(run.agent_pid(), "<step 2 of rank 0>"))
    (tmp_path / "go1").touch()
    run.wait_for("holding", 4)
    assert restored(run) == [-1, -1, 1, 1]
    assert re.search(
        "warning: the copy of step 2 for ranks 0-1 in the memory of .* is damaged", run.err
    )
    for slot in slots(run.agent_pid()):
        flip_bit(slot)
    (tmp_path / "go2").touch()
    assert "no checkpoint can be restored: the copy of step 2" in run.expect(1).err


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize(
    ("code", "exit_code", "message"),
    [
        (
            "save(2 + rank); wait()",
            1,
            r"different steps: rank \d saved step \d where rank \d saved",
        ),
        ("rank or (save(2), save(3))", 1, "rank 1 has exited without saving step 2"),
        ("rank or save(2)", 70, "last save is lost: rank 1 has exited without saving step 2"),
        ("hold() if rank else save(2, 3)", 1, "timed out after 7 s: rank 1 has not saved step 2"),
    ],
)
def test_ranks_must_save_the_same_steps(launch, port, tmp_path, nodes, code, exit_code, message):
    flags = ["--nproc-per-node", 2 // nodes, *FOLDER, "--rdzv-conf", "keep_alive_interval=1"]
    flags += ["--report", "report", *script(f"save(1); wait(); {code}")]
    env = {"PTLAUNCH_TIMEOUT": 7 if "hold" in code else None}
    runs = [launch(*static(port, nodes, i), *flags, env=env) for i in range(nodes)]
    for run in runs:
        assert re.search(f"job failed: .*{message}", run.expect(exit_code).err)
    cause = json.loads((tmp_path / "report").read_text())["cause"]
    assert (cause["rank"], cause["host"]) == (None, None)
    assert steps_in(tmp_path / "saved") == [1]


def test_ranks_without_a_launcher_meet_in_the_folder(launch):
    for expected in (-1, 2):
        code = "done = restore(); save(done + 1, done + 2); wait()"
        ranks = [without_launcher(launch, code, RANK=rank, WORLD_SIZE=2) for rank in range(2)]
        assert restored(*[rank.expect() for rank in ranks]) == [expected] * 2


def test_status_the_page_and_the_metrics_show_the_safe_step(launch, port, tmp_path):
    http = free_port()
    code = "done = restore(); save(done + 7); wait(); done or die(); hold()"
    flags = ["--master-port", port, "--http", http, "--max-restarts", 1, *FOLDER, *script(code)]
    run = launch(*flags).wait_for("holding")
    line = "step 14 is safe, step 14 is on disk; this generation restored step 7 from memory"
    assert f"checkpoints: {line}" in launch("status", f"127.0.0.1:{port}").expect().out
    (job,) = json.loads(launch("status", "--json", f"127.0.0.1:{port}").expect().out)["jobs"]
    assert (job["checkpoints"]["safe_step"], job["checkpoints"]["restored_from"]) == (14, "memory")
    assert line in fetch(http, "/")
    assert re.search(r"ptlaunch_checkpoint_safe_step\{.*\} 14\n", fetch(http, "/metrics"))
    (tmp_path / "go").touch()
    run.expect()


def test_a_job_pays_nothing_until_it_saves_and_then_twice_its_state(launch, port, tmp_path):
    def cost():
        process = Path(f"/proc/{nodes[1].agent_pid()}")
        table = (process / "net/tcp").read_text() + (process / "net/tcp6").read_text()
        listening = {f"socket:[{row.split()[9]}]" for row in table.splitlines() if " 0A " in row}
        ports = sum(str(fd.resolve().name) in listening for fd in (process / "fd").iterdir())
        return ports, [slot.stat().st_size >> 20 for slot in slots(process.name)]

    code = "hold(); save(*range(1000), size=1 << 20); wait(); hold('end')"
    nodes = [launch(*static(port, 2, i), *script(code)) for i in range(2)]
    nodes[1].wait_for("holding")
    ports, sizes = cost()
    assert sizes == []
    (tmp_path / "go").touch()
    nodes[1].wait_for("holding", 2)
    wait_until(lambda: cost() == (ports + 1, [1, 1]), cost)
    (tmp_path / "end").touch()
    for node in nodes:
        node.expect()


def test_bad_flags_are_named(launch, tmp_path):
    (tmp_path / "file").touch()
    for folder, message in [
        ("file/a", "file is not a folder"),
        ("~/a", "the ~"),
        ("s3://a", "URL"),
    ]:
        assert message in launch("--checkpoint-dir", folder, *script("")).expect(2).err
    assert "from 0 to 8" in launch("--checkpoint-replicas", -1, *script("")).expect(2).err
    assert (
        "without --checkpoint-dir" in launch("--checkpoint-interval", 5, *script("")).expect().err
    )
