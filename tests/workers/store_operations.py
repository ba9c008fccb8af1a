"""Calls every operation of PyTorch's TCPStore client on MASTER_PORT, and prints each result."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch.distributed as dist

BRIEF = timedelta(milliseconds=50)


def connect():
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return dist.TCPStore(address, port, is_master=False, timeout=timedelta(seconds=120))


def show(name, call):
    try:
        result = call()
    except dist.DistError as error:
        result = type(error).__name__
    print(f"{name}: {result!r}")


def once_written(pool, read, write):
    """Usually the reader blocks first, but the result must be the same in either order."""
    reading = pool.submit(read, connect())
    write(connect())
    return reading.result()


store = connect()
keys_before = store.num_keys()
large = os.urandom(8 << 20)
store.set("text", "value")
store.set("empty", "")
store.set("large", large)
store.append("log", "a")
store.append("log", "b\0")
store.multi_set(["m1", "m2"], ["1", "2"])

show("get", lambda: [store.get("text"), store.get("empty"), store.get("large") == large])
show("append", lambda: store.get("log"))
show("multi_get", lambda: store.multi_get(["m2", "m1", "m2"]))
show("add", lambda: [store.add("n", 5), store.add("n", -7), store.get("n"), store.add("m1", 2**40)])
show("compare_set missing", lambda: [store.compare_set("c", "x", "y"), store.check(["c"])])
show("compare_set new", lambda: store.compare_set("c", "", "1"))
show("compare_set equal", lambda: store.compare_set("c", "1", "2"))
show("compare_set different", lambda: store.compare_set("c", "1", "3"))
show("check", lambda: [store.check(keys) for keys in (["text", "empty"], ["text", "no"], [])])
show("wait", lambda: store.wait(["text", "text", "empty"]))
show("wait timed out", lambda: store.wait(["text", "late"], BRIEF))
show("usable afterwards", lambda: [store.set("late", "1"), store.get("text")])
show("delete_key", lambda: [store.delete_key("large"), store.delete_key("large")])
show("queue_push", lambda: [store.queue_push("q", v) for v in "ab"] + [store.queue_len("q")])
show("check queue", lambda: store.check(["q"]))
show("num_keys", lambda: store.num_keys() - keys_before)
show("list_keys", lambda: sorted(key for key in store.list_keys() if "/" not in key))
show("queue_pop", lambda: [store.queue_pop("q"), store.queue_pop("q"), store.queue_len("q")])
show("queue_pop empty", lambda: store.queue_pop("q", block=False))
show("barrier timed out", lambda: store.barrier("alone", 2, BRIEF))
show("barrier counts on", lambda: [store.barrier("alone", 2), store.get("alone")])
show("clone", lambda: store.clone().get("text"))

with ThreadPoolExecutor(8) as pool:
    for name, write in {
        "set": lambda other: other.set("set", "1"),
        "add": lambda other: other.add("add", 2),
        "append": lambda other: other.append("append", "3"),
        "compare_set": lambda other: other.compare_set("compare_set", "", "4"),
        "multi_set": lambda other: other.multi_set(["multi_set"], ["5"]),
    }.items():
        print(f"woken by {name}:", once_written(pool, lambda s, key=name: s.get(key), write))
    popped = once_written(pool, lambda s: s.queue_pop("w"), lambda s: s.queue_push("w", "6"))
    print("woken by queue_push:", popped)
    show("barrier", lambda: list(pool.map(lambda _: connect().barrier("all", 8), range(8))))
