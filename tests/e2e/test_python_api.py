"""The Python package, on gloo."""

import json
import re
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import ptlaunch
from harness import DIST, PTLAUNCH, REAL_NCCL, ROOT, TORCHRUN, WORKERS
from ptlaunch import tensor_parallel

SHARDS = json.loads((ROOT / "tests/data/groups/shards.json").read_text())
PACKAGE = {"PYTHONPATH": DIST / "python"}
FOUR = ["--nproc-per-node", 4]


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)


def test_every_kind_of_group_reduces_over_the_planned_members(launch):
    layouts = [
        {"tp": 2, "cp": 2, "pp": 2},
        {"ep": 2, "tp": 2, "order": "dp-ep-tp", "tp_mode": "sequence"},
        {"tp": 4, "tp_mode": "2d"},
        {"tp": 8, "tp_mode": "2.5d", "tp_depth": 2},
        {"tp": 8, "tp_mode": "3d"},
        {"mics_shard_size": 4, "mics_hierarchical": True, "tp_mode": "1d"},
    ]
    env = {"NDEV_PER_NODE": 2}
    size = ["--nproc-per-node", 8]
    arguments = []
    for layout in layouts:
        variables = {f"PTLAUNCH_{key.upper()}": value for key, value in layout.items()}
        plan = launch("plan", "--json", "--seed", 7, *size, env=env | variables).expect().out
        arguments += [plan, json.dumps(layout | {"device": "cpu"})]
    job = launch("--preload", *size, WORKERS / "every_group.py", *arguments, env=env)
    assert job.expect().out == "checked\n" * 8


def losses(job):
    return [float(loss) for loss in re.findall(r"loss (\S+)", job.expect().out)]


@pytest.mark.parametrize(
    ("example", "layout", "single"),
    [
        ("train_tp_dp.py", ["--tp", 2], []),
        (
            "train_mics.py",
            ["--mics-shard-size", 4, "--mics-hierarchical"],
            ["--mics-shard-size", 1],
        ),
    ],
)
def test_the_examples_match_a_single_process(launch, example, layout, single):
    script = [ROOT / "examples" / example, "--steps", 20]
    env = {"NDEV_PER_NODE": 2, "CUDA_VISIBLE_DEVICES": ""}
    first, last = losses(launch(*single, *script, env=env))
    assert last < first / 2
    parallel = losses(launch("--preload", "--nproc-per-node", 8, *layout, *script, env=env))
    assert parallel == pytest.approx([first, last], rel=1e-5)


@pytest.mark.parametrize(("scenario", "program"), [("reuse", PTLAUNCH), ("helpers", TORCHRUN)])
def test_on_four_ranks(launch, scenario, program):
    env = PACKAGE | REAL_NCCL | {"NCCL_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    flags = [*FOUR, "--local-addr", "127.0.0.1"]
    job = launch(*flags, WORKERS / "python_api.py", scenario, env=env, program=program)
    assert job.expect().out == "checked\n" * 4


def test_one_rank_needs_no_launcher_and_serves_ddp():
    ctx = ptlaunch.init(device="cpu")
    tp = ctx.group("tp")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    model(torch.ones(2)).backward()
    assert model.module.bias.grad.item() == 1
    assert ctx.is_first_stage()
    assert ctx.is_last_stage()
    ctx.destroy()
    assert not dist.is_initialized()
    for stale in (lambda: ctx.rank, lambda: tp.size, lambda: tp.cpu_group, lambda: ctx.mesh):
        with pytest.raises(ptlaunch.Error, match="destroyed"):
            stale()


@pytest.mark.parametrize(("variable", "opt_in"), [("PTLAUNCH_FAKE_GROUPS", False), ("DEBUG", True)])
def test_fake_groups_do_nothing_loudly(monkeypatch, variable, opt_in):
    for name, value in {variable: "1", "RANK": "3", "WORLD_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    with pytest.warns(UserWarning, match="FAKE GROUPS"):
        ctx = ptlaunch.init(tp=2, device="cpu", fake_if_debug=opt_in)
    with ctx:
        tp = ctx.group("tp")
        assert (tp.process_group.rank(), tp.process_group.size()) == (1, 2)
        assert tp.all_reduce(torch.ones(1)).tolist() == [1]
        assert tp.all_gather(torch.ones(1)).tolist() == [1, 1]


def test_debug_alone_fakes_nothing(monkeypatch):
    monkeypatch.setenv("DEBUG", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ptlaunch.Error, match="MASTER_ADDR or MASTER_PORT is not set"):
        ptlaunch.init(device="cpu")


def test_an_accelerator_gets_its_device_backend_and_memory_fraction(launch):
    script = """
import types, torch
from ptlaunch import _device
torch.utils.rename_privateuse1_backend("npu")
torch.npu = types.SimpleNamespace(is_available=lambda: True, device_count=lambda: 4,
                                  set_device=print, set_per_process_memory_fraction=print)
print(_device.backend_for(_device.select(None, 2, 0.5)))
"""
    job = launch("-c", script, program=sys.executable, env=PACKAGE | {"CUDA_VISIBLE_DEVICES": ""})
    assert job.expect().out == "npu:2\n0.5 2\nhccl\n"


@pytest.mark.parametrize("case", SHARDS, ids=lambda case: case["input"]["name"])
def test_weights_are_cut_as_recorded(case):
    name, shape, tp, rank = (case["input"][key] for key in ("name", "shape", "tp", "rank"))
    weight = torch.rand(shape)
    place = SimpleNamespace(rank=rank % tp, size=tp)
    if "error" in case:
        with pytest.raises(ptlaunch.Error, match=name):
            tensor_parallel.slice_weight(name, weight, place)
        return
    part = tensor_parallel.slice_weight(name, weight, place)
    axis = -1 if "upstream_bug" in case else case.get("axis")
    assert part.equal(
        weight if axis is None else weight.narrow(axis, case["start"], case["stop"] - case["start"])
    )
    assert part.untyped_storage().data_ptr() == weight.data_ptr()


def llama_layer(names):
    """Attention with 4 heads, 2 of them for keys and values, and then a gated MLP."""
    shapes = [(8, 8), (4, 8), (4, 8), (8, 8), (12, 8), (12, 8), (8, 12)]
    return {
        f"layers.0.{name}.weight": torch.randn(shape, dtype=torch.float64)
        for name, shape in zip(names.split(), shapes, strict=True)
    }


def llama_outputs(weights, x):
    q, k, v, o, gate, up, down = weights.values()
    heads = ((x @ w.T).unflatten(1, (-1, 2)).transpose(0, 1) for w in (q, k, v))
    attended = torch.nn.functional.scaled_dot_product_attention(*heads, enable_gqa=True)
    return (
        attended.transpose(0, 1).flatten(1) @ o.T + ((x @ gate.T).sigmoid() * (x @ up.T)) @ down.T
    )


HUGGING_FACE = "self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj mlp.gate_proj mlp.up_proj mlp.down_proj"
META = "attention.wq attention.wk attention.wv attention.wo feed_forward.w1 feed_forward.w3 feed_forward.w2"
HALVES = [SimpleNamespace(rank=rank, size=2) for rank in (0, 1)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [HUGGING_FACE, META])
def test_llama_rules_give_parts_whose_outputs_sum_to_the_whole(names):
    weights, x = llama_layer(names), torch.randn(3, 8, dtype=torch.float64)
    parts = [tensor_parallel.slice_weights(weights, half, tensor_parallel.LLAMA) for half in HALVES]
    assert sum(llama_outputs(part, x) for part in parts).allclose(llama_outputs(weights, x))


def test_llama_rules_refuse_fused_weights_and_keep_the_rest_whole():
    weight = torch.ones(4, 4)
    for name in (
        "lm_head.weight",
        "model.embed_tokens.weight",
        "q_proj.lora_A.weight",
        "audio_proj.weight",
    ):
        assert (
            tensor_parallel.slice_weight(name, weight, HALVES[0], tensor_parallel.LLAMA) is weight
        )
    for name in ("self_attn.qkv_proj.weight", "mlp.gate_up_proj.weight"):
        with pytest.raises(ptlaunch.Error, match="several projections"):
            tensor_parallel.slice_weight(name, weight, HALVES[0], tensor_parallel.LLAMA)


def test_rules_that_match_nothing_get_a_warning():
    weights = llama_layer(HUGGING_FACE)
    with pytest.warns(UserWarning, match="pass rules=LLAMA"):
        tensor_parallel.slice_weight(*next(iter(weights.items())), HALVES[0])
    with pytest.warns(UserWarning, match="match none of this model's 7 weights"):
        tensor_parallel.slice_weights(weights, HALVES[0], tensor_parallel.Rules(row=["fc2"]))


def test_absorb_weights_keep_this_ranks_heads():
    weight = torch.rand(4 * (3 + 2), 6)
    place = SimpleNamespace(rank=1, size=2)
    q, out = tensor_parallel.absorb_weights(weight, place, heads=4, qk_nope_head_dim=3)
    assert q.equal(torch.stack([weight[10:13], weight[15:18]]))
    assert out.equal(torch.stack([weight[13:15].T, weight[18:20].T]))
    assert out.is_contiguous()
    with pytest.raises(ptlaunch.Error, match="heads: 4 does not divide among 3"):
        tensor_parallel.absorb_weights(
            weight, SimpleNamespace(rank=0, size=3), heads=4, qk_nope_head_dim=3
        )


def test_scale_tensors_changes_all_or_none():
    tensors = [torch.full((1,), 6.0, requires_grad=True), torch.full((1,), 3.0)]
    tensor_parallel.scale_tensors(tensors, 3)
    with pytest.raises(ptlaunch.Error):
        tensor_parallel.scale_tensors([*tensors, torch.tensor([4])], 2)
    assert [tensor.item() for tensor in tensors] == [2, 1]


def test_nccl_without_a_gpu_is_a_clear_error():
    with pytest.raises(ptlaunch.Error, match="nccl needs a GPU"):
        ptlaunch.init(backend="nccl", device="cpu")
