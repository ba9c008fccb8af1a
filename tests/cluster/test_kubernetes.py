"""The shipped manifests on a real Kubernetes. Images are busybox, glibc 2.28 and ptlaunch."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness import DIST, ROOT, WORKERS, add_glibc, wait_until

pytestmark = pytest.mark.xdist_group("kubernetes")
MANIFESTS = ROOT / "deploy/kubernetes"


class Kube:
    def __init__(self, folder):
        self._env = os.environ | {"KUBE_DIR": str(folder)}

    def rig(self, *arguments, **options):
        command = [ROOT / "tests/rigs/kube", *arguments]
        return subprocess.run(
            command, env=self._env, stdout=subprocess.PIPE, text=True, **{"check": True} | options
        ).stdout

    def ctl(self, line, **options):
        return self.rig("kubectl", *line.split(), **options)

    def apply(self, name, work, arguments=None, image="ptlaunch"):
        """Changes only what belongs to the user: the image, the script and the GPUs."""
        text, objects = (
            self.ctl(f"create --dry-run=client -o json -f {MANIFESTS / name}").strip(),
            [],
        )
        while text:
            found, end = json.JSONDecoder().raw_decode(text)
            objects.append(found)
            text = text[end:].strip()
        spec = objects[-1]["spec"]
        pod = spec["template"]["spec"] if "template" in spec else spec
        for container in pod.get("initContainers", []) + pod["containers"]:
            container.update(image="localhost/ptlaunch:test", resources={})
        if arguments:
            main = pod["containers"][0]
            main.update(
                image=f"localhost/{image}:test",
                args=list(map(str, arguments)),
                workingDir=str(work),
            )
            main["env"] = [{"name": "PYTHON_EXEC", "value": sys.executable}]
            for number, path in enumerate(map(str, [sys.prefix, WORKERS, work])):
                pod["volumes"].append({"name": f"v{number}", "hostPath": {"path": path}})
                main["volumeMounts"].append({"name": f"v{number}", "mountPath": path})
        self.ctl(
            "create -f -", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def pods(self):
        items = json.loads(self.ctl("get pods -o json"))["items"]
        return {pod["metadata"]["name"]: pod for pod in items}

    def logs(self, name):
        return self.ctl(f"logs {name}", check=False, stderr=subprocess.DEVNULL)

    def describe(self):
        return self.ctl("get pods") + "".join(self.logs(name) for name in self.pods())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kube")
    kube = Kube(folder / "state")
    kube.rig("up")
    try:
        add_glibc(folder / "image")
        kube.rig("load", "plain", folder / "image")
        shutil.copytree(DIST, folder / "image/opt/ptlaunch")
        kube.rig("load", "ptlaunch", folder / "image")
        yield kube
    finally:
        kube.rig("down")


@pytest.fixture
def kube(cluster):
    yield cluster
    cluster.ctl("delete jobs,deployments --all --cascade=background")
    cluster.ctl("delete pods --all --force --grace-period=0", stderr=subprocess.DEVNULL)
    cluster.ctl("delete service train ptlaunch-coordinator --ignore-not-found")


def test_the_indexed_job_survives_the_deletion_of_either_pod(kube, tmp_path):
    kube.apply("indexed-job.yaml", tmp_path, ["--preload", WORKERS / "until_done.py"])

    def running(generation):
        names = sorted(
            name for name in kube.pods() if f"summing in generation {generation}" in kube.logs(name)
        )
        return len(names) == 2 and names

    pods = wait_until(lambda: running(1), kube.describe)
    for generation, index in [(2, 1), (3, 0)]:
        kube.ctl(f"delete pod {pods[index]} --wait=false")
        survivor = pods[1 - index]
        pods = wait_until(lambda: running(generation), kube.describe)  # noqa: B023
        assert survivor in pods
        assert kube.pods()[survivor]["status"]["containerStatuses"][0]["restartCount"] == 0
    (tmp_path / "done").touch()
    kube.ctl("wait job/train --for=condition=Complete --timeout=120s")


def test_the_first_cause_is_in_the_pods_status(kube, tmp_path):
    script = r"[ $RANK = 0 ] && exec sleep 600; printf '%0300d\n' `seq 40` >&2; echo bad batch >&2; exit 42"
    kube.apply("indexed-job.yaml", tmp_path, ["--no-python", "sh", "-c", script])
    kube.ctl("wait job/train --for=condition=Failed --timeout=120s")
    ended = [
        pod["status"]["containerStatuses"][0]["state"]["terminated"] for pod in kube.pods().values()
    ]
    assert ended
    for state in ended:
        assert state["exitCode"] == 42
        assert state["message"].startswith("job failed: rank 1 (train-1, ")
        assert state["message"].endswith("| bad batch")


def test_an_init_container_adds_ptlaunch_which_is_a_proper_process_1(kube, tmp_path):
    script = "trap 'touch saved; exit' TERM; (true &); echo `cat /proc/1/comm` is first; while :; do sleep 0.1; done"
    kube.apply("init-container.yaml", tmp_path, ["--no-python", "sh", "-c", script], image="plain")
    wait_until(lambda: "ptlaunch is first" in kube.logs("train"), kube.describe)

    def inside(line):
        return kube.rig("kubectl", "exec", "train", "-c", "train", "--", "sh", "-c", line)

    # An orphan from outside the job is process 1's to reap. A zombie would stay in /proc.
    orphan = int(inside("sleep 600 >/dev/null 2>&1 & echo $!"))
    assert inside(f"grep PPid /proc/{orphan}/status").split() == ["PPid:", "1"]
    inside(f"kill {orphan}")
    wait_until(lambda: str(orphan) not in inside("ls /proc").split(), kube.describe)
    kube.ctl("delete pod train")
    assert (tmp_path / "saved").exists()


def test_the_coordinator_passes_the_kubelets_grpc_probe(kube, tmp_path):
    kube.ctl("create secret generic ptlaunch --from-literal=token=secret")
    kube.apply("coordinator.yaml", tmp_path)
    kube.ctl("wait deployment/ptlaunch-coordinator --for=condition=Available --timeout=120s")
    join = "/opt/ptlaunch/bin/ptlaunch --coordinator ptlaunch-coordinator:29400 --rdzv-id j --no-python echo ran"
    assert kube.ctl(f"exec deployment/ptlaunch-coordinator -- {join}") == "ran\n"
