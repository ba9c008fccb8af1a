"""Makes up the history of a job that is larger or longer than a test could run."""

import collections
import json
from datetime import UTC, datetime

PARTS = ["training", "redoing", "saving", "starting", "stalled", "stopping", "waiting", "unknown"]


def moment(seconds):
    return datetime.fromtimestamp(1.9e9 + seconds, UTC).isoformat()


def with_wall(parts):
    return {"wall": sum(parts.values())} | {part: parts.get(part, 0) for part in PARTS}


class Story:
    """A step takes one second. A spare replaces a host that is lost."""

    def __init__(self, nodes, job_id="job", preload="off", **settings):
        self.hosts = [f"gpu-{number}" for number in range(nodes)]
        self._common = {"version": 1, "job_id": job_id, "run": "1f", "max_restarts": 9}
        self._common["settings"] = {"preload": preload, "shutdown_timeout": 30, **settings}
        self._lines = []
        self._totals = collections.Counter()
        self._records = {}

    def generation(self, kind, host=None, error=None, saves=0, waiting=0, **parts):
        started = self._totals.total() + waiting
        ended = started + sum(parts.values())
        best = self._totals["training"]
        self._totals.update(parts, waiting=waiting)
        cause = {"kind": kind, "summary": f"rank 3 ({host}) failed", "host": host, "error": error}
        generation = {
            "generation": len(self._lines) + 1,
            "nodes": len(self.hosts),
            "world_size": 8 * len(self.hosts),
            "hosts": list(self.hosts),
            "started": moment(started),
            "stopped": kind and moment(ended - parts.get("stopping", 0)),
            "ended": moment(ended),
            "cause": kind and cause,
            "first_step": {
                "step": best - parts.get("redoing", 0),
                "time": moment(started + parts.get("starting", 0)),
            },
            "last_step": {"step": self._totals["training"], "time": moment(ended)},
            "steps_numbered": "by_script",
            "saves": saves,
            "time": with_wall(parts),
        }
        if host:
            self._records.setdefault(host, {"host": host, "failures": 0})["failures"] += 1
        if kind == "node_lost":
            self.hosts[self.hosts.index(host)] = f"spare-{len(self._lines)}"
        line = {"event": "generation_end", "at": moment(ended), "generation": generation}
        line |= {"time": with_wall(self._totals), "goodput": 1, "hosts": [*self._records.values()]}
        self._lines.append(json.dumps(self._common | line | ({} if kind else {"exit_code": 0})))

    def evict(self, host, slurm_node=None):
        """The next generation's line has the news."""
        self._records[host] = {"host": host, "slurm_node": slurm_node, "evicted": True}

    def write(self, path):
        path.write_text("\n".join(self._lines) + "\n")
