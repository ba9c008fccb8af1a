"""Imports the heavy modules once, and forks the workers of every generation.

Usage: ptlaunch_preload.py (listed | auto | auto-gently) MODULES LEFT_OUT (SCRIPT | -m MODULE) ...

Standard input is a packet socket to the agent. Before each import, this process sends "importing
NAME". If the import makes forking unsafe, it sends "unsafe REASON" and exits, and the agent starts
it again with that name in LEFT_OUT. After the last import it sends "ready". For each generation it
then gets one packet for each worker, with that worker's three streams attached, and then "go", with
the gate attached. It answers "pids N ..." or "failed REASON". Fields are separated by NUL.

Under --preload=auto, the agent may answer "ready" with "lesson TEXT", which a worker's Learner has
written. This process then imports gently, until any packet such as "hurry" comes, and sends "ready"
again. If the user's edits have made the imports unfit, it answers "go" with "stale" and exits.

The gate is a pipe, from which each forked worker reads a byte before it runs the script. The agent
writes those bytes once it has the pids. If this process dies before that, the agent closes the gate
and starts workers of its own, so no rank runs twice and no rank fails without having run.
"""

from __future__ import annotations

import array
import builtins
import ctypes
import importlib
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import runpy
import signal
import socket
import sys
import types
from typing import Any, NamedTuple

import ptlaunch_path
import ptlaunch_stacks
from ptlaunch_forking import fork
from ptlaunch_importer import Importer
from ptlaunch_learner import Learner

# SLURM sends these to every process of a step.
SHIELDED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
PR_SET_PDEATHSIG = 1


class Worker(NamedTuple):
    streams: list[int]
    cpus: list[int]
    arguments: list[str]
    variables: list[str]
    is_first: bool


def receive(link: socket.socket, importer: Importer) -> tuple[list[Worker], int]:
    """Returns the workers of the next generation, and its gate."""
    workers: list[Worker] = []
    while True:
        data, attached, flags, _ = link.recvmsg(1 << 20, socket.CMSG_SPACE(12))
        if not data or flags & (socket.MSG_TRUNC | socket.MSG_CTRUNC):
            os._exit(1)
        if data.startswith(b"lesson "):
            importer.import_lesson(data.removeprefix(b"lesson "))
            link.send(b"ready")
        if not attached:
            continue
        if data == b"go" and importer.is_stale():
            link.send(b"stale")
            os._exit(0)
        streams = list(array.array("i", attached[0][2]))
        if data == b"go":
            return workers, streams[0]
        cpus, count, *rest = os.fsdecode(data).split("\0")
        workers.append(
            Worker(
                streams,
                [int(cpu) for cpu in cpus.split()],
                rest[: int(count)],
                rest[int(count) :],
                not workers,
            )
        )


def fork_workers(count: int, roll: int) -> int:
    """Runs in the middle process, and returns only in a worker, with that worker's index."""
    for index in range(count):
        try:
            if fork() == 0:
                os.setsid()
                os.write(roll, f"{index} {os.getpid()}\n".encode())
                return index
        except OSError:
            break
    os._exit(0)


def serve(link: socket.socket, importer: Importer) -> Worker:
    """Returns only in a worker.

    A middle process forks the workers and exits, which makes them children of the agent. Each worker
    that has survived the modules' fork handlers then signs a roll, which is a pipe.
    """
    while True:
        workers, gate = receive(link, importer)
        try:
            signatures, roll = os.pipe()
            middle = fork()
        except OSError as error:
            link.send(f"failed forking failed: {error.strerror}".encode())
            os._exit(1)
        own = None
        if middle == 0:
            link.close()  # The agent learns of this process's death by the link's end.
            os.close(signatures)
            own = workers[fork_workers(len(workers), roll)]
        os.close(roll)
        if own:
            if not os.read(gate, 1):
                os._exit(1)
            for number, stream in enumerate(own.streams):
                os.dup2(stream, number)
        else:
            os.waitpid(middle, 0)
            with open(signatures) as lines:
                signed = sorted(tuple(map(int, line.split())) for line in lines)
            answer = " ".join(["pids", *(str(pid) for _, pid in signed)])
            whole = len(signed) == len(workers)
            link.send(answer.encode() if whole else b"failed not every worker could be forked")
        for descriptor in (gate, *(stream for worker in workers for stream in worker.streams)):
            os.close(descriptor)
        if own:
            return own


def become(worker: Worker) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if worker.cpus:
        os.sched_setaffinity(0, worker.cpus)
    os.environ.update(variable.partition("=")[::2] for variable in worker.variables)
    ptlaunch_path.hide_folder()
    old: Any = sys.stdin
    fresh = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
    vars(sys).update(stdin=fresh, __stdin__=fresh)
    # In place, since logging handlers hold these. They remember whether the old file could seek.
    for old in (sys.__stdout__, sys.__stderr__):
        raw = io.FileIO(old.fileno(), "wb", closefd=False)
        raw.name = old.name
        old.__init__(raw, old.encoding, old.errors, "\n", write_through=True)
    importlib.invalidate_caches()
    ptlaunch_stacks.register()


def first_search_folder(arguments: list[str]) -> str:
    if arguments[0] == "-m":
        return os.getcwd()
    if pkgutil.get_importer(arguments[0]):
        return os.path.abspath(arguments[0])
    return os.path.dirname(os.path.realpath(arguments[0]))


def run(arguments: list[str]) -> None:
    """As `python -u ARGUMENTS` would."""
    module = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    vars(ptlaunch_stacks)["preloader"] = sys.modules["__main__"]  # Its frames are still in use.
    sys.modules["__main__"] = module
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = module
    vars(sys)["orig_argv"] = [sys.executable, "-u", *arguments]
    run_as_main = vars(runpy)["_run_module_as_main"]
    sys.argv[:] = arguments
    try:
        if arguments[0] == "-m":
            run_as_main(sys.argv.pop(1))
        elif pkgutil.get_importer(arguments[0]):
            run_as_main("__main__", alter_argv=False)
        else:
            path = os.path.join(os.getcwd(), arguments[0])
            machinery = importlib.machinery
            kind = (
                machinery.SourcelessFileLoader
                if path.endswith(".pyc")
                else machinery.SourceFileLoader
            )
            loader = kind("__main__", path)
            vars(module).update(__file__=path, __cached__=None, __loader__=loader)
            if path.endswith(".pyc"):
                code: Any = loader.get_code("__main__")
            else:
                code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
            exec(code, vars(module))
    except SystemExit:
        raise
    except BaseException:
        # Python prints the error and picks the exit status. This only hides the frames of this file.
        shown = sys.excepthook

        def without_preloader(
            kind: type[BaseException], error: BaseException, frames: types.TracebackType | None
        ) -> None:
            while frames and frames.tb_frame.f_code.co_filename == __file__:
                frames = frames.tb_next
            shown(kind, error.with_traceback(frames), frames)

        sys.excepthook = without_preloader
        raise


def main() -> None:
    link = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    mode = sys.argv[1]
    listed, left_out = ([name for name in names.split(",") if name] for names in sys.argv[2:4])
    del sys.argv[:4]
    folder = first_search_folder(sys.argv)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = folder

    # Blocked, not ignored, so that the handlers which modules install are kept.
    signal.pthread_sigmask(signal.SIG_BLOCK, SHIELDED)
    importer = Importer(link, sys.argv, left_out)
    if mode == "listed" or listed:
        importer.import_listed(listed)
    if mode != "listed":
        importer.import_opening(gently=mode == "auto-gently")
    link.send(b"ready")

    worker = serve(link, importer)
    become(worker)
    importer.generators.refresh()
    if worker.is_first:
        Learner(importer.origins, importer.opening.variables if importer.opening else None).start()
    if folder in sys.path:  # With $local_rank in the script's name, it differs by worker.
        sys.path[sys.path.index(folder)] = first_search_folder(worker.arguments)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SHIELDED)
    run(worker.arguments)


main()
