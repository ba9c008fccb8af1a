"""Jobs on three hosts, over networks that are set up as badly as real ones."""

import sys
import time

import pytest

from harness import (
    TORCHRUN,
    TRAIN,
    WORKERS,
    c10d,
    dumps,
    hold_until,
    sh,
    static,
    wait_until,
    weights,
)

PORT = 29500
ALL_REDUCE = WORKERS / "all_reduce.py"
DUMP = WORKERS / "dump.py"
MODES = {
    "static": lambda rank, host="node1": static(PORT, 3, rank, host),
    "c10d": lambda rank, host="node2": c10d(PORT, 3, f"[{host}]" if ":" in host else host),
}


def start(hosts, flags, *arguments, **options):
    return [hosts.launch(h, *flags(i), *arguments, **options) for i, h in enumerate(hosts.names)]


def expect_sums(nodes, restarts=0):
    for rank, node in enumerate(nodes):
        assert f"summed: rank {rank} of 3, restarts {restarts}" in node.expect().out


@pytest.mark.parametrize("mode", MODES)
def test_ddp_ends_with_the_same_weights_as_under_torchrun(hosts, mode):
    def flags(rank):
        return [*MODES[mode](rank), "--nproc-per-node", 2 if rank == 1 else 1]

    def train(**options):
        return weights(*[n.expect() for n in start(hosts, flags, TRAIN, "--steps", 30, **options)])

    ours = train()
    assert sorted(ours) == [0, 1, 2, 3]
    assert ours == train(program=TORCHRUN)


def test_hosts_count_their_own_workers_over_all_agents(hosts):
    agents = [("node3", 1), ("node1", 2), ("node2", 1), ("node1", 2)]
    nodes = [
        hosts.launch(h, *c10d(PORT, 4, "node3"), "--nproc-per-node", n, DUMP) for h, n in agents
    ]
    workers = [dump["env"] for dump in dumps(*[node.expect() for node in nodes])]
    assert [env["PTLAUNCH_HOST_NPROC"] for env in workers] == list("444411")
    assert [env["PTLAUNCH_HOST_RANK"] for env in workers] == list("012300")
    assert {env["MASTER_ADDR"] for env in workers} == {"10.77.0.1"}
    assert not any("GLOO_SOCKET_IFNAME" in env for env in workers)


@pytest.mark.parametrize("mode", MODES)
def test_hostnames_that_map_to_127_0_1_1(hosts, mode):
    for host in hosts.names:
        others = [f"10.77.0.{other[-1]} {other}\n" for other in hosts.names if other != host]
        hosts.own_hosts_file(host, f"127.0.1.1 {host}\n" + "".join(others))
    nodes = start(hosts, MODES[mode], "--max-restarts", 1, ALL_REDUCE, env={"KILLS": 1})
    expect_sums(nodes, restarts=1)
    assert all("rank 1 (node2" in node.err for node in nodes)


def test_no_names_at_all(hosts):
    for host in hosts.names:
        hosts.own_hosts_file(host, "")
    expect_sums(start(hosts, lambda rank: MODES["c10d"](rank, "10.77.0.3"), ALL_REDUCE))


def test_the_users_choice_of_interface_stands(hosts):
    hosts.own_hosts_file("node2", "10.77.0.1 node1\n")
    worker = sh("echo $GLOO_SOCKET_IFNAME")
    nodes = start(hosts, MODES["static"], *worker, env={"GLOO_SOCKET_IFNAME": "mine"})
    assert [node.expect().out for node in nodes] == ["mine\n"] * 3


@pytest.mark.parametrize("mode", MODES)
def test_a_name_that_appears_late(hosts, mode):
    files = [hosts.own_hosts_file(host, "") for host in hosts.names]
    nodes = start(hosts, lambda rank: MODES[mode](rank, "job-0.service"), *sh("echo $MASTER_ADDR"))
    nodes[2].wait_for("cannot resolve job-0.service")
    for file in files:
        file.write_text("10.77.0.1 job-0.service\n")
    assert [node.expect().out for node in nodes] == ["10.77.0.1\n"] * 3


@pytest.mark.parametrize("mode", MODES)
def test_ipv6_only(hosts, mode):
    for host in hosts.names:
        hosts.own_hosts_file(host, "")
        hosts.run(
            host, f"ip -4 addr flush dev eth0; ip addr add fd77::{host[-1]}/64 dev eth0 nodad"
        )
    address = "fd77::1" if mode == "static" else "fd77::2"
    expect_sums(start(hosts, lambda rank: MODES[mode](rank, address), ALL_REDUCE))


def test_a_one_node_job_looks_up_no_name(hosts, tmp_path):
    # The resolver would wait for ever on this, as on a name server that never answers.
    hosts.run("node1", "mkfifo /run/stuck; mount --bind /run/stuck /etc/hosts")
    assert hosts.launch("node1", *sh("echo ran")).expect().out == "ran\n"


@pytest.mark.parametrize("host", ["10.77.0.1", "node1"])
def test_a_one_node_job_serves_the_address_that_it_names(hosts, tmp_path, host):
    (tmp_path / "dial.py").write_text(
        "import os, torch.distributed as dist\n"
        "for host in (os.environ['MASTER_ADDR'], '127.0.0.1'):\n"
        f"    print(host, dist.TCPStore(host, {PORT}).add('calls', 1))\n"
    )
    job = hosts.launch("node1", *static(PORT, 1, 0, host), "dial.py")
    assert job.expect().out == f"{host} 1\n127.0.0.1 2\n"


def test_a_one_node_job_that_names_no_address_of_its_own_stays_on_loopback(hosts):
    for flags in ([], static(PORT, 1, 0, "node2")):
        job = hosts.launch("node1", *flags, *sh("echo $MASTER_ADDR; ss -Hltn")).expect()
        address, listener = job.out.splitlines()
        assert (address, listener.split()[3].split(":")[0]) == ("127.0.0.1", "127.0.0.1")


@pytest.mark.parametrize(
    ("mode", "addresses", "expected"),
    [
        ("static", ["fd77::1", "10.77.0.1"], "10.77.0.1"),
        ("c10d", ["fd77::1", "10.77.0.1"], "10.77.0.1"),
        ("static", ["fd77::1"], "first"),
    ],
)
def test_master_addr_fits_into_a_url(hosts, mode, addresses, expected):
    for host in hosts.names:
        hosts.own_hosts_file(host, "".join(f"{address} first\n" for address in addresses))
        hosts.run(host, f"ip addr add fd77::{host[-1]}/64 dev eth0 nodad")
    nodes = start(hosts, lambda rank: MODES[mode](rank, "first"), *sh("echo $MASTER_ADDR"))
    assert [node.expect().out for node in nodes] == [expected + "\n"] * 3


def test_the_address_does_not_depend_on_when_the_coordinator_starts(hosts):
    # node2 is refused at the first address. While it waits for the second, which has no host, the
    # coordinator starts. So the IPv6 address is the first that answers.
    names = "10.77.0.1 first\n10.77.0.99 first\nfd77::1 first\n"
    for host in ("node1", "node2"):
        hosts.own_hosts_file(host, names)
        hosts.run(host, f"ip addr add fd77::{host[-1]}/64 dev eth0 nodad")
    worker = sh("echo $MASTER_ADDR")
    early = hosts.launch("node2", *static(PORT, 2, 1, "first"), *worker)
    wait_until(lambda: "10.77.0.99" in hosts.run("node2", "ss -Htn state syn-sent"))
    late = hosts.launch("node1", *static(PORT, 2, 0, "first"), *worker)
    assert [node.expect().out for node in (early, late)] == ["10.77.0.1\n"] * 2


def test_the_address_does_not_depend_on_when_the_coordinators_machine_comes_up(hosts):
    for host in ("node1", "node2"):
        hosts.own_hosts_file(host, "10.77.0.1 first\nfd77::1 first\n")
        hosts.run(host, f"ip addr add fd77::{host[-1]}/64 dev eth0 nodad")
    hosts.run("node1", "ip addr del 10.77.0.1/24 dev eth0")
    hosts.run("node2", "ip neigh flush all")
    worker = sh("echo $MASTER_ADDR")
    early = hosts.launch("node2", *static(PORT, 2, 1, "first"), *worker)
    wait_until(lambda: "10.77.0.1" in hosts.run("node2", "ss -Htn state syn-sent"))
    # The kernel asks the network for the address after 0, 1 and 2 s, and gives up after 3 s.
    time.sleep(2.2)
    hosts.run("node1", "ip addr add 10.77.0.1/24 dev eth0")
    late = hosts.launch("node1", *static(PORT, 2, 0, "first"), *worker)
    assert [node.expect().out for node in (early, late)] == ["10.77.0.1\n"] * 2


def test_two_hosts_that_both_claim_node_rank_0(hosts):
    first = hosts.launch("node1", *static(PORT, 2, 0, "node1"), *sh("true"))
    second = hosts.launch("node2", *static(PORT, 2, 0, "node1"), *sh("true"))
    assert "node rank 0 is already taken" in second.expect(77).err
    hosts.launch("node2", *static(PORT, 2, 1, "node1"), *sh("true")).expect()
    first.expect()


def test_the_store_serves_only_the_jobs_hosts(hosts, tmp_path):
    nodes = [
        hosts.launch(f"node{i + 1}", *static(PORT, 2, i, "node1"), *hold_until("go"))
        for i in (0, 1)
    ]
    nodes[1].wait_for_out("up")
    store = {"MASTER_ADDR": "node1", "MASTER_PORT": PORT, "TORCHELASTIC_USE_AGENT_STORE": True}

    def ping(host):
        script = [WORKERS / "raw_store_client.py", "00cef7853c0d01020304", 0]
        client = hosts.launch(host, *script, program=sys.executable, env=store)
        client.process.wait()
        return client.out

    assert "01020304" in ping("node2")
    assert "01020304" not in ping("node3")
    nodes[0].wait_for("the store refused 10.77.0.3")
    (tmp_path / "go").touch()
    for node in nodes:
        node.expect()


def test_a_host_that_goes_silent_is_named_and_can_be_replaced(hosts):
    def node(host, rank):
        worker = sh(
            "echo generation $PTLAUNCH_GENERATION; [ $PTLAUNCH_GENERATION = 2 ] || sleep 600"
        )
        flags = ["--max-restarts", 1, "--rdzv-conf", "keep_alive_interval=1"]
        return hosts.launch(host, *static(PORT, 2, rank, "node1"), *flags, *worker)

    first = node("node1", 0)
    node("node2", 1).wait_for("generation 1")
    hosts.rig("crash", "node2")
    assert node("node3", 1).expect().out == "generation 2\n"
    assert "node rank 1 (node2) was lost: silent for 3 s" in first.expect().err


def test_a_host_that_never_arrives_is_named(hosts):
    def node(rank):
        flags = [*static(PORT, 3, rank, "node1"), "--rdzv-conf", "timeout=10"]
        return hosts.launch(hosts.names[rank], *flags, *sh("true"))

    for waiting in [node(0), node(2)]:
        assert "waiting for 1 of 3 nodes: missing node rank 1" in waiting.expect(75).err


def test_a_host_of_another_size_or_job_is_refused_and_the_job_grows(hosts):
    def node(host, nnodes, job_id):
        flags = [*c10d(PORT, nnodes, "node1"), "--rdzv-id", job_id]
        worker = sh("echo world $WORLD_SIZE; [ $WORLD_SIZE = 2 ] || sleep 600")
        return hosts.launch(host, *flags, "--rdzv-conf", "last_call_timeout=0", *worker)

    first = node("node1", "1:2", "a").wait_for("world 1")
    assert "--nnodes 1:2, not --nnodes 3" in node("node3", 3, "a").expect(77).err
    assert "id is not --rdzv-id b" in node("node3", "1:2", "b").expect(77).err
    assert node("node2", "1:2", "a").expect().out == "world 2\n"
    assert first.expect().out == "world 1\nworld 2\n"


def test_the_rig_reports_a_process_that_was_killed_while_stopped(hosts):
    run = hosts.launch("node1", "600", program="sleep")
    wait_until(lambda: "sleep" in hosts.processes("node1").values())
    hosts.signal("node1", "sleep", "STOP")
    hosts.signal("node1", "sleep", "KILL")
    run.expect(137)
