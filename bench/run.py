"""Runs the benchmarks in turn, each beside its peer, and prints a Markdown table of medians."""

import argparse
import html
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import failover
import goodput
import observer
import overhead
import release
import restarts
import saves
import servers
import timesheet
import trainer
from measure import BUILT, GIVE_UP, Row, leave_the_network, output


def topology(_: Path) -> Iterator[Row]:
    lines = output(BUILT / "topology").splitlines()
    small, large = (float(line.split()[1]) / 1000 for line in lines if "_median" in line)
    yield Row("One rank's groups among 1,048,576 ranks", "µs", large, "among 1,024", small, 1 / 10)


BENCHMARKS = {
    run.__name__: run
    for run in (
        goodput.goodput,
        overhead.launch,
        overhead.idle,
        overhead.logs,
        observer.observer,
        timesheet.timesheet,
        trainer.trainer,
        restarts.cold_start,
        restarts.rank_killed,
        restarts.node_killed,
        restarts.link_cut,
        restarts.device_checks,
        failover.failover,
        saves.checkpoint_pause,
        saves.checkpoint_replication,
        saves.checkpoint_memory,
        restarts.ft_launcher,
        servers.store,
        servers.scale,
        servers.broadcasts,
        release.release,
        release.release_logs,
        topology,
    )
}


def number(value: float) -> str:
    if math.isinf(value):
        return f"no step in {GIVE_UP}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(row: Row) -> str:
    if row.target is None:
        return ""
    if math.isinf(row.ratio):
        return "not compared"
    return number(row.target) + ("" if row.ratio >= row.target else ", **missed**")


def chart(rows: list[Row]) -> str:
    """A bar on a logarithmic scale for each comparison with torchrun."""
    rows = [
        row for row in rows if row.peer == "torchrun" and row.target and math.isfinite(row.ratio)
    ]
    parts = [
        '<text x="10" y="22" font-weight="bold">How many times less than torchrun (logarithmic)</text>'
    ]
    for index, row in enumerate(rows):
        y, width = 36 + 26 * index, max(2, round(170 * math.log10(max(row.ratio, 1))))
        parts += [
            f'<text x="350" y="{y + 14}" text-anchor="end">{html.escape(row.work)}</text>',
            f'<rect x="360" y="{y}" width="{width}" height="19" fill="#3c78c8"/>',
            f'<text x="{366 + width}" y="{y + 14}">{number(row.ratio)}x</text>',
        ]
    size = f'width="800" height="{44 + 26 * len(rows)}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the environment that has mpirun")
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this SVG file")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {unknown.pop()}")
    # goodput prints a table of its own, which must come before this one begins.
    names = sorted(options.names or BENCHMARKS, key=lambda name: name != "goodput")
    if {"goodput", "ft_launcher"} & set(names):
        restarts.install_ft_launcher(options.peers)
    if {"goodput", "checkpoint_pause"} & set(names):
        saves.install_dlrover(options.peers)
    if "trainer" in names:
        trainer.install_trainer(options.peers)
    is_root = os.getuid() == 0
    leave_the_network()
    rows: list[Row] = []
    for name in names:
        if name in ("goodput", "failover") and not is_root:
            print(f"{name} is left out, since its test hosts need root", file=sys.stderr)
            continue
        for row in BENCHMARKS[name](options.peers):
            if not rows:
                print("| Work | ptlaunch | Beside | Its cost | Ratio | Target |")
                print("|---|---|---|---|---|---|")
            rows.append(row)
            print(
                f"| {row.work} | {number(row.ours)} {row.unit} | {row.peer} | {number(row.theirs)} {row.unit} | {number(row.ratio) if 0 < row.ratio < math.inf else ''} | {verdict(row)} |",
                flush=True,
            )
    if options.chart:
        options.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
