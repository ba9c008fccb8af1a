"""ptlaunch plan, the group variables, and --config."""

import json
from xml.etree import ElementTree

import pytest

from harness import ROOT, WORKERS, c10d, dumps, sh

SIZE = ["--nnodes", 2, "--nproc-per-node", 4]


def plan(launch, *flags, **options):
    return json.loads(launch("plan", "--json", *flags, **options).expect().out)


def test_plan_as_json(launch):
    found = plan(launch, "--nnodes", 2, "--nproc-per-node", 2, "--tp", 2, "--seed", 1024)
    assert found["world_size"] == 4
    assert [(n["node_rank"], n["ranks"]) for n in found["nodes"]] == [(0, [0, 1]), (1, [2, 3])]
    assert found["groups"]["tp"] == [[0, 1], [2, 3]]
    assert found["groups"]["dp"] == [[0, 2], [1, 3]]
    assert found["seeds"] == {"data": [1024] * 4, "tensor": [1024, 1025, 1024, 1025]}


def test_the_manual_shows_what_plan_prints(launch, tmp_path):
    flags = ["--nnodes", 2, "--nproc-per-node", 8, "--tp", 4, "--pp", 2]
    job = launch("plan", *flags, "--svg", "plan.svg").expect()
    assert job.out in (ROOT / "docs/layouts.md").read_text()
    assert (tmp_path / "plan.svg").read_text() == (ROOT / "docs/plan.svg").read_text()


def test_a_million_ranks_stay_readable(launch, tmp_path):
    flags = ["--nnodes", 131072, "--nproc-per-node", 8, "--tp", 8, "--pp", 16, "--svg", "p.svg"]
    out = launch("plan", *flags).expect().out
    assert out.startswith("1048576 ranks on 131072 nodes")
    assert out.count("\n") < 80
    assert len(list(ElementTree.parse(tmp_path / "p.svg").iter())) < 5000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*SIZE, "--tp", 3], "--tp 3 does not divide 8 ranks (2 nodes x 4); sizes that fit: 1, 2,"),
        ([*SIZE, "--tp", 2, "--dp", 2], "--dp 2 is not the 4"),
        ([*SIZE, "--tp", 8, "--tp-mode", "2d"], "is not a square"),
        ([*SIZE, "--pp", 2, "--order", "tp-dp"], "leaves out pp"),
        (["--nnodes", 1048576, "--nproc-per-node", 32], "over the limit of 16777216 ranks"),
        (["--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_plan_refuses(launch, flags, message):
    assert message in launch("plan", *flags).expect(2).err


def test_a_flag_beats_a_variable_which_beats_the_config(launch, tmp_path):
    config = "tp: 1\npp: 1\ncp: 2\nnproc_per_node: 16\nnccl:\n  tp: {max_ctas: 8}\n"
    (tmp_path / "job.yaml").write_text(config)
    env = {"PTLAUNCH_TP": 1, "PTLAUNCH_PP": 4}
    show = sh(
        "echo $PTLAUNCH_TP_SIZE $PTLAUNCH_PP_SIZE $PTLAUNCH_CP_SIZE $PTLAUNCH_TP_NCCL_MAX_CTAS"
    )
    job = launch("--config", "job.yaml", "--tp", 2, *show, env=env).expect()
    assert job.out.splitlines() == ["2 4 2 8"] * 16


def test_a_bad_value_in_a_config_names_its_line(launch, tmp_path):
    for text, message in [
        ("nnodes: 1\ntp: two\n", "job.yaml:2: tp two: expected a whole number"),
        ("nproc-per-node: 4\n\ntp: 3\n", "job.yaml:3: --tp 3 does not divide 4 ranks"),
        ("nccl:\n  tpp: {max_ctas: 8}\n", "job.yaml:2: this layout has no group tpp"),
    ]:
        (tmp_path / "job.yaml").write_text(text)
        assert message in launch("--config", "job.yaml", *sh("echo ran")).expect(2).err


def test_a_deepspeed_config_gives_the_mics_groups(launch, tmp_path):
    zero = {"stage": 3, "mics_shard_size": 8, "mics_hierarchical_params_gather": True}
    (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": zero}))
    groups = plan(launch, *SIZE, "--config", "ds.json")["groups"]
    assert groups["mics_intra_node"] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    groups = plan(launch, *SIZE, "--config", "ds.json", env={"NDEV_PER_NODE": 2})["groups"]
    assert groups["mics_inter_node"] == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_a_colossalai_config_is_evaluated_and_implies_its_order(launch, tmp_path):
    (tmp_path / "sizes.py").write_text("TP = 2\n")
    text = "from sizes import TP\nprint('noise')\nparallel = dict(pipeline=2, tensor=TP)\n"
    (tmp_path / "config.py").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    groups = plan(launch, *SIZE, "--config", "config.py")["groups"]
    assert (groups["dp"][0], groups["pp"][0]) == ([0, 4], [0, 2])

    (tmp_path / "config.py").write_text("x = 1\nparallel = dict(tensor=UNDEFINED)\n")
    job = launch("plan", "--config", "config.py").expect(2)
    assert "config.py:2: NameError: name 'UNDEFINED' is not defined" in job.err


def test_c10d_nodes_may_all_pass_the_same_node_rank(launch, port):
    flags = [*c10d(port, 2), "--node-rank", 0, "--nproc-per-node", 2, "--tp", 2]
    nodes = [launch(*flags, WORKERS / "dump.py") for _ in range(2)]
    workers = [dump["env"] for dump in dumps(*[node.expect() for node in nodes])]
    places = [(env["RANK"], env["PTLAUNCH_TP_RANK"], env["PTLAUNCH_DP_RANK"]) for env in workers]
    assert places == [("0", "0", "0"), ("1", "1", "0"), ("2", "0", "1"), ("3", "1", "1")]


def test_plan_rounds_a_range_down_as_the_coordinator_does(launch):
    flags = [*c10d(1, "4:5"), "--mics-shard-size", -1, "--mics-hierarchical"]
    assert plan(launch, *flags, env={"NDEV_PER_NODE": 2})["world_size"] == 4


def test_a_flag_can_give_the_shard_size_that_deepspeed_left_open(launch, tmp_path):
    zero = {"mics_shard_size": "auto", "mics_hierarchical_params_gather": True}
    (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": zero}))
    flags = ["--nnodes", "2.0", "--nproc-per-node", 4, "--config", "ds.json"]
    assert "mics_inter_node" in plan(launch, *flags, "--mics-shard-size", 8)["groups"]
    assert "mics_shard" not in plan(launch, *flags)["groups"]
