"""The status page in a real browser, on a host with no way out."""

import re

from harness import c10d, sh, wait_until

CLUSTER = [2]
MARKUP = "<img src=x onerror=alert(1)>"


def test_markup_in_a_hostname_or_an_error_stays_text(hosts, tmp_path):
    hosts.run("node2", f"printf '{MARKUP}\\033[2J' >/proc/sys/kernel/hostname")
    flags = [
        *c10d(29400, 2, "node1"),
        "--rdzv-id",
        "</h1><script>",
        "--nproc-per-node",
        4,
        "--tp",
        2,
        "--max-restarts",
        1,
    ]
    worker = sh(
        r"[ $PTLAUNCH_GENERATION$ROLE_NAME = 1odd ] && exit 3; echo up $PTLAUNCH_GENERATION; exec sleep 600"
    )
    nodes = [
        hosts.launch("node1", *flags, "--http", 8080, *worker),
        hosts.launch("node2", *flags, "--role", "odd", *worker),
    ]
    nodes[0].wait_for_out("up 2", 4)

    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-proxy-server",
        "--disable-background-networking",
        "--user-data-dir=browser",
    ]
    browser = hosts.launch(
        "node1",
        *options,
        "--dump-dom",
        "http://127.0.0.1:8080/",
        program="chromium",
        env={"TMPDIR": "/dev/shm"},
    )
    page = browser.expect().out
    assert set(re.findall(r"<(\w+)", re.sub('"[^"]*"', "", page))).isdisjoint({"img", "script"})
    assert "Job &lt;/h1&gt;&lt;script&gt;</h1>" in page
    assert page.count("&lt;img src=x onerror=alert(1)&gt;\\x1b[2J") >= 2, "the node, and the cause"
    assert re.findall(r">(\d)</b>", page) == list("01234567")
    assert "<td>tp</td><td>2</td><td>4</td>" in page

    assert "\x1b" not in hosts.launch("node1", "status").expect().out + nodes[0].err
    hosts.launch("node1", "stop").expect()
    for node in nodes:
        node.expect(143)
    wait_until(lambda: not hosts.processes("node1"))
