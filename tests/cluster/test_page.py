"""The status page and the page of a report in a real browser, on a host with no way out."""

import re

import pytest

from harness import c10d, sh, wait_until
from stories import Story

CLUSTER = [2]
MARKUP = "<img src=x onerror=alert(1)>"


def browse(hosts, address):
    """Returns the page as the browser has understood it, in which no user's text may be a tag."""
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"]
    options += ["--disable-background-networking", "--user-data-dir=browser", "--dump-dom"]
    env = {"TMPDIR": "/dev/shm"}
    page = hosts.launch("node1", *options, address, program="chromium", env=env).expect().out
    assert set(re.findall(r"<(\w+)", re.sub('"[^"]*"', "", page))).isdisjoint({"img", "script"})
    return page


@pytest.mark.parametrize(("nodes", "lanes"), [(4, 6), (2000, 5)])
def test_a_reports_page_stays_small_and_shows_markup_as_text(hosts, tmp_path, nodes, lanes):
    story = Story(nodes, job_id="</h1><script>")
    odd = story.hosts[1] = f"' onmouseover='{MARKUP}"
    story.generation("worker_exited", odd, error=MARKUP, starting=9, training=900)
    story.generation("node_lost", "gpu-2", starting=9, training=900, stalled=15)
    story.generation(None, starting=9, training=900)
    story.write(tmp_path / "history.jsonl")
    hosts.launch("node1", "report", "history.jsonl", "--html", "page.html").expect()
    page = browse(hosts, f"file://{tmp_path}/page.html")
    assert "job &lt;/h1&gt;&lt;script&gt; succeeded</h1>" in page
    assert "last output: &lt;img src=x onerror=alert(1)&gt;</td>" in page
    assert "onmouseover" not in re.sub('"[^"]*"|>[^<]*<', "", page)
    assert page.count('class="lane ') == lanes
    assert ("1998 other hosts" in page) == (nodes == 2000)
    assert len(page) < 20_000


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

    page = browse(hosts, "http://127.0.0.1:8080/")
    assert "Job &lt;/h1&gt;&lt;script&gt;</h1>" in page
    assert page.count("&lt;img src=x onerror=alert(1)&gt;\\x1b[2J") >= 2, "the node, and the cause"
    assert re.findall(r">(\d)</b>", page) == list("01234567")
    assert "<td>tp</td><td>2</td><td>4</td>" in page

    assert "\x1b" not in hosts.launch("node1", "status").expect().out + nodes[0].err
    hosts.launch("node1", "stop").expect()
    for node in nodes:
        node.expect(143)
    wait_until(lambda: not hosts.processes("node1"))
