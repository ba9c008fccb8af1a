"""The packages, installed elsewhere, with the checkout and the build environment out of reach."""

import platform
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from harness import DIST, ROOT, TOOLCHAIN, TRIPLE, add_glibc

DEMO = ["--nproc-per-node", 4, "--tp", 2, "examples/train_tp_dp.py", "--steps", 3]


def package(suffix):
    (path,) = (DIST / "packages").glob("*" + suffix)
    return path


def run_demo(launch, tmp_path, program, env):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    hide = f'mount -t tmpfs none {ROOT} && mount -t tmpfs none {TOOLCHAIN} && exec "$@"'
    through = ["unshare", "--mount", "sh", "-c", hide, "sh"]
    assert (
        "step   3  loss"
        in launch("--preload", *DEMO, program=program, through=through, env=env).expect().out
    )
    resumable = [
        "--nproc-per-node",
        2,
        "--max-restarts",
        1,
        "--preload=auto",
        "--history",
        "history.jsonl",
        "examples/train_resumable.py",
    ]
    run = launch(
        *resumable, "--steps", 3, "--lose-rank-at", 3, program=program, through=through, env=env
    )
    assert "restored step 2 from memory" in run.expect().err
    assert "ptlaunch: goodput " in run.err
    explained = launch("report", "history.jsonl", program=program, through=through, env=env)
    assert "a signal killed a worker" in explained.expect().out
    assert "0 failed" in launch("check", program=program, through=through, env=env).expect().out


def install_with_pip(launch, tmp_path, source, **options):
    venv = tmp_path / "venv"
    subprocess.run(
        [sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", venv], check=True
    )
    subprocess.run(
        [venv / "bin/python", "-m", "pip", "--isolated", "install", "-q", "--no-index", source],
        check=True,
        **options,
    )
    assert (venv / "bin/ptlaunch").read_bytes().startswith(b"\x7fELF")
    run_demo(launch, tmp_path, venv / "bin/ptlaunch", {"PYTHON_EXEC": None})
    return venv


def test_the_wheel(launch, tmp_path):
    venv = install_with_pip(launch, tmp_path, package(f"manylinux_2_28_{platform.machine()}.whl"))
    (tmp_path / "which.py").write_text("import sys; print(sys.prefix)")
    assert (
        launch("which.py", program=venv / "bin/ptlaunch", env={"PYTHON_EXEC": None}).expect().out
        == f"{venv}\n"
    )


def test_pip_builds_from_a_git_url(launch, tmp_path):
    install_with_pip(launch, tmp_path, f"git+file://{ROOT}")


@pytest.fixture
def unpacked(tmp_path):
    with tarfile.open(package(".tar.gz")) as tar:
        tar.extractall(tmp_path / "root/opt", filter="data")
    return next((tmp_path / "root/opt").iterdir())


def test_the_tarball(launch, tmp_path, unpacked):
    run_demo(launch, tmp_path, unpacked / "bin/ptlaunch", {})
    assert "Apache" in (unpacked / "third_party_licenses/libgrpc/LICENSE").read_text()


def test_the_tarball_needs_only_glibc_2_28(launch, tmp_path, unpacked):
    binaries = [
        path
        for path in unpacked.rglob("*")
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF")
    ]
    needs = subprocess.check_output(
        [f"{TOOLCHAIN}/bin/{TRIPLE}-readelf", "-V", *binaries], text=True
    )
    assert max(int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", needs)) <= 28

    root = tmp_path / "root"
    add_glibc(root)
    for folder in ("bin", "proc", "dev", "tmp"):
        (root / folder).mkdir()
    shutil.copy(shutil.which("busybox"), root / "bin")
    enter = f'mount -t proc proc {root}/proc && mount --rbind /dev {root}/dev && exec chroot {root} "$@"'
    worker = ["--no-python", "/bin/busybox", "echo", "ran"]
    job = launch(
        "--nproc-per-node",
        2,
        *worker,
        program=f"/opt/{unpacked.name}/bin/ptlaunch",
        through=["unshare", "--mount", "sh", "-c", enter, "sh"],
        env={"TMPDIR": None},
    )
    assert job.expect().out == "ran\n" * 2
