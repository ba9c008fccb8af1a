"""Device discovery and binding, with a stand-in NVML and a synthetic hwloc topology."""

import os
import re

import pytest

from harness import c10d, sh, stand_in_gpus

DEVICE = sh("echo $RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES")
WORLD = sh("echo $WORLD_SIZE")


def gpus(count, visible=None, **more):
    settings = {f"STANDIN_{name.upper()}": value for name, value in more.items()}
    return stand_in_gpus(count, CUDA_VISIBLE_DEVICES=visible, **settings)


def lines(job):
    return sorted(job.expect().out.splitlines())


@pytest.mark.parametrize(
    ("env", "ids"),
    [
        (gpus(3), "0 1 2"),
        (gpus(4, "3, 1"), "3 1"),
        (gpus(4, "GPU-0002,GPU-0000"), "GPU-0002 GPU-0000"),
        (gpus(4, "0,2,-1,1"), "0 2"),
        (gpus(4, "0,3", lost_gpu=1), "0 3"),
        (gpus(4, "GPU-0002", lost_gpu=1), "GPU-0002"),
        (gpus(2, mig=2), "MIG-0000 MIG-0001 1"),
        (gpus(2, "MIG-0001", mig=2), "MIG-0001"),
    ],
)
def test_each_visible_device_gets_one_worker(launch, env, ids):
    job = launch("--nproc-per-node", "gpu", "--virtual-local-rank", *DEVICE, env=env)
    assert lines(job) == [f"{rank} 0 {id}" for rank, id in enumerate(ids.split())]


def test_auto_counts_gpus_and_else_the_cpus_that_it_may_use(launch):
    assert lines(launch("--nproc-per-node", "auto", *WORLD, env=gpus(3))) == ["3"] * 3
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    for kind, env in [("auto", gpus(3, "")), ("cpu", gpus(3))]:
        assert lines(launch("--nproc-per-node", kind, *WORLD, env=env, through=one_cpu)) == ["1"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (gpus(0), "NVML finds no GPU"),
        (gpus(2, "-1"), "CUDA_VISIBLE_DEVICES hides every GPU"),
        (gpus(2, "0,0"), "names a GPU for the second time"),
        (gpus(2, fault="mismatch"), "Driver/library version mismatch"),
        (gpus(2, lost_gpu=1), "cannot read GPU 1: GPU is lost (code 15); to run without that GPU"),
        (gpus(2, "GPU-0000,GPU-0001", lost_gpu=1), "cannot read GPU 1"),
        (gpus(2, fault="crash"), "SIGABRT"),
    ],
)
def test_asking_for_gpus_that_are_not_there(launch, env, message):
    assert message in launch("--nproc-per-node", "gpu", *WORLD, env=env).expect(2).err


def test_a_sick_driver_does_not_stop_a_job_that_names_its_size(launch):
    job = launch(*WORLD, env=gpus(2, fault="crash"))
    assert lines(job) == ["1"]
    assert "warning: NVML" in job.err


def test_an_unreadable_gpu_matters_only_to_a_job_that_uses_it(launch):
    env = gpus(3, lost_gpu=2)
    bind = ["--numa-binding", "node"]
    job = launch("--nproc-per-node", 2, *bind, *WORLD, env=env).expect()
    assert "cannot read GPU 2: GPU is lost (code 15); this job does not use it" in job.err
    job = launch("--nproc-per-node", 3, *WORLD, env=env).expect()
    assert "the worker that uses it will probably fail" in job.err
    job = launch("--nproc-per-node", 3, *bind, *WORLD, env=env).expect(2)
    assert "cannot read GPU 2" in job.err


@pytest.mark.parametrize(
    ("first", "second", "code", "warns"),
    [
        (["gpu"], ["gpu"], 0, True),
        (["auto", "--tp", 2], ["auto", "--tp", 2], 2, True),
        ([4], [3], 0, False),
        (["gpu"], ["gpu", "--role", "reader"], 0, False),
    ],
)
def test_nodes_that_count_unequal_gpus_say_so(launch, port, first, second, code, warns):
    nodes = [
        launch(*c10d(port, 2), "--nproc-per-node", *flags, *WORLD, env=gpus(count))
        for flags, count in [(first, 4), (second, 3)]
    ]
    for node in nodes:
        said = re.search(
            r"unequal numbers of GPUs \(\S+ has 3 where others have 4\)", node.expect(code).err
        )
        assert bool(said) == warns


def test_more_workers_than_gpus(launch):
    job = launch("--nproc-per-node", 3, *WORLD, env=gpus(4, "0,1")).expect()
    assert "more workers than GPUs: 3 workers and 2 visible GPUs" in job.err
    job = launch("--nproc-per-node", 3, "--virtual-local-rank", *WORLD, env=gpus(2)).expect(2)
    assert "needs a GPU for each of 3 workers" in job.err


@pytest.mark.parametrize(
    ("mode", "topology", "near", "crossed"),
    [
        ("node", "pack:2 [numa] core:1", True, True),
        ("socket", "pack:2 [numa] core:1", True, True),
        ("exclusive", "pack:1 [numa] core:2", False, False),
        ("core-complex", "pack:1 [numa] l3:2 core:1", False, False),
    ],
)
def test_workers_are_bound_to_the_cpus_near_their_gpus(launch, mode, topology, near, crossed):
    a, b = sorted(os.sched_getaffinity(0))[:2]
    masks = [1 << b, 1 << a] if near else [1 << a | 1 << b] * 2
    env = gpus(2, near=",".join(f"{mask:x}" for mask in masks))
    env["HWLOC_SYNTHETIC"] = f"{topology} pu:1(indexes={a},{b})"
    show = sh("echo $RANK $CUDA_DEVICE_ORDER $(grep Cpus_allowed_list /proc/self/status)")
    job = launch("--nproc-per-node", 2, "--numa-binding", mode, *show, env=env)
    expected = enumerate([b, a] if crossed else [a, b])
    assert lines(job) == [f"{rank} PCI_BUS_ID Cpus_allowed_list: {cpu}" for rank, cpu in expected]


def test_a_layout_that_does_not_fit_is_refused_on_every_node(launch, port):
    nodes = [launch(*c10d(port, 2), "--nproc-per-node", n, "--tp", 4, *WORLD) for n in (2, 4)]
    for node in nodes:
        assert node.expect(2).out == ""
        assert "--tp 4 does not divide 6 ranks" in node.err
        assert "sizes that fit: 1, 2, 3, 6" in node.err
