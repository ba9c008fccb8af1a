"""Makes the imports of the preloaded process. ptlaunch_preload.py describes the packets."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import pkgutil
import select
import socket
import sys
from collections.abc import Iterator, Mapping
from time import monotonic
from typing import Any, NoReturn

from ptlaunch_assignments import assignments_in
from ptlaunch_forking import fork_problem
from ptlaunch_generators import Generators, global_states
from ptlaunch_imports import WORKER_VARIABLES, Origin, Origins, file_of, follow_imports
from ptlaunch_learner import stamp_of
from ptlaunch_opening import Import, Opening, may_set_variables, read_opening

# torch, and what it imports on the way to a first training step.
USUAL = (
    "torch",
    "torch._dynamo",
    "torch.distributed.tensor",
    "torch.utils.data",
    "numpy.random",
    "encodings.idna",
)
_WORK_BETWEEN_PAUSES = 0.05


@contextlib.contextmanager
def variables_set(variables: Mapping[str, str | None]) -> Iterator[None]:
    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in variables}
    assign(variables)
    yield
    assign(before)


def _modules_in(folder: str) -> set[str]:
    return {module.name for module in pkgutil.iter_modules([folder])}


class Importer:
    """Each method ends the process if an import makes forking wrong."""

    def __init__(self, link: socket.socket, arguments: list[str], left_out: list[str]) -> None:
        self.generators = Generators()
        self.origins = Origins(arguments)
        # Set under --preload=auto.
        self.opening: Opening | None = None
        self._link = link
        self._script = arguments[0]
        self._folder = sys.path[0]
        self._modules_beside: set[str] = set()
        self._left_out = left_out
        # The user's modules that workers have imported, each with its file and that file's stamp.
        self._own: dict[str, tuple[str, list[int]]] = {}
        self._pending: list[str] = []
        self._is_guarded = False
        self._being_copied: set[str | bytes] = set()
        self._next_pause = float("inf")

    def import_listed(self, names: list[str]) -> None:
        with self._importing(gently=False):
            self._import_usual()
            for name in names:
                self._import(Import(name, [], {}, []), may_be_absent=False)

    def import_opening(self, gently: bool) -> None:
        self._own["the script"] = os.path.abspath(self._script), stamp_of(self._script)
        self._modules_beside = _modules_in(self._folder)
        self.opening = read_opening(self._script, self.origins)
        with self._importing(gently):
            for what in self.opening.imports:
                # The imports that follow may depend on what the missing import would have done.
                if self._is_left_out(what.name):
                    return
                self._import_guarded(what)
            # A worker imports the rest of torch only when it makes its optimizer.
            if "torch" in sys.modules and not self.opening.sets_more:
                with variables_set(self.opening.variables):
                    self._import_usual()

    def import_lesson(self, text: bytes) -> None:
        lesson = json.loads(text)
        self._own.update(lesson["own"])
        fixed = self.opening.variables if self.opening else {}
        # The worker that wrote the lesson may have skipped lines that other ranks run.
        assigned = {each.name for path, _ in self._own.values() for each in assignments_in(path)}
        with self._importing(gently=True):
            for fields in lesson["imports"]:
                if (what := Import(*fields)).name in sys.modules:
                    continue
                # A package that has been left out may have set some of these.
                foreign = {n for n, value in what.variables.items() if os.environ.get(n) != value}
                unsteady = sorted({*what.unsteady, *(assigned | foreign).difference(fixed)})
                states = global_states()
                self._import_guarded(what._replace(unsteady=unsteady))
                if not states.items() <= global_states().items():
                    self._refuse("uses a global random generator, which the script may have seeded")

    def is_stale(self) -> bool:
        """Whether the user has edited a file so that the workers' imports may now differ."""
        if self.opening is None:
            return False
        # A new file beside the script hides an installed module of the same name.
        if not (_modules_in(self._folder) - self._modules_beside).isdisjoint(sys.modules):
            return True
        for path, stamp in self._own.values():
            if stamp_of(path) == stamp:
                continue
            if path != os.path.abspath(self._script):
                if may_set_variables(path, self.origins):
                    return True
            elif (opening := read_opening(path, self.origins)) != self.opening or opening.sets_more:
                return True
        return False

    @contextlib.contextmanager
    def _importing(self, gently: bool) -> Iterator[None]:
        """Gentle imports leave the CPU to training, until the agent needs new workers.

        A process cannot undo `nice`, and the workers would inherit it. So this process takes the batch
        policy, which can be undone, and pauses for as long as it works.
        """
        policy = os.sched_getscheduler(0)
        if gently and policy == os.SCHED_OTHER:
            self._set_policy(os.SCHED_BATCH)
        self._next_pause = monotonic() + _WORK_BETWEEN_PAUSES if gently else float("inf")
        gc.disable()
        gc.unfreeze()
        # Without this, a module that asks torch.cuda.is_available() would start CUDA.
        check = "PYTORCH_NVML_BASED_CUDA_CHECK"
        with variables_set({check: os.environ.get(check, "1")}), self.generators.watching():
            stop_following = follow_imports(self._begin, self._end)
            yield
            stop_following()
        gc.freeze()  # Or each worker's collector would touch, and so copy, every page.
        gc.enable()
        if gently and policy == os.SCHED_OTHER:
            self._set_policy(policy)

    def _set_policy(self, policy: int) -> None:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, policy, os.sched_param(0))

    def _begin(self, name: str) -> None:
        self._pending.append(name)
        self._being_copied.clear()
        if self._is_guarded and name != "__main__" and name in self._own:
            self._refuse(f"imports {name}, which is not an installed module")
        if (late := monotonic() - self._next_pause) > 0:
            has_packet = select.select([self._link], [], [], late + _WORK_BETWEEN_PAUSES)[0]
            self._next_pause = float("inf") if has_packet else monotonic() + _WORK_BETWEEN_PAUSES

    def _end(self, name: str) -> None:
        self._pending.pop()
        if name in ("torch", "numpy.random"):
            self.generators.watch_numpy_and_torch()
        if self._is_guarded and self.origins.of_file(file_of(name)) == Origin.OWN:
            self._refuse(f"imports {name}, which is not an installed module")

    def _import_usual(self) -> None:
        for name in USUAL:
            self._import(Import(name, [], {}, []))
        self.generators.watch_numpy_and_torch()

    def _import_guarded(self, what: Import) -> None:
        """Nobody has asked for this import, so it must be just as it would be in each worker."""
        environ: Any = type(os.environ)
        read, iterate = environ.__getitem__, environ.__iter__

        # Many packages copy all variables for a child process, which shows no need of any one.
        def noted_iteration(mapping: Any) -> Any:
            self._being_copied = set(iterate(mapping))
            return iterate(mapping)

        def checked_read(mapping: Any, key: str | bytes) -> Any:
            if key in self._being_copied:
                self._being_copied.remove(key)
                return read(mapping, key)
            self._being_copied.clear()
            name = os.fsdecode(key)
            # Plain --preload imports torch without the workers' variables too.
            is_torch = self._pending and self._pending[-1].partition(".")[0] == "torch"
            if name in what.unsteady or (WORKER_VARIABLES.fullmatch(name) and not is_torch):
                self._refuse(f"reads {name}, which may differ among the workers")
            return read(mapping, key)

        with variables_set(what.variables):
            environ.__getitem__, environ.__iter__ = checked_read, noted_iteration
            self._is_guarded = True
            self._import(what)
            self._is_guarded = False
            environ.__getitem__, environ.__iter__ = read, iterate
            # The worker will set these variables again, and would so undo the import's change.
            for name, value in what.variables.items():
                if os.environ.get(name) != value:
                    self._refuse(f"changes {name}, which the script has set")
        if what.file and what.name in sys.modules and file_of(what.name) != what.file:
            self._refuse("finds another file than the worker's import did")

    def _import(self, what: Import, may_be_absent: bool = True) -> None:
        if self._is_left_out(what.name):
            return
        self._link.send(f"importing {what.name}".encode(errors="replace"))
        try:
            __import__(what.name, fromlist=what.members)
        except (Exception, SystemExit) as error:
            if not (may_be_absent and isinstance(error, ModuleNotFoundError)):
                self._refuse(f"raised {type(error).__name__}: {error}")
        if problem := fork_problem():
            self._refuse(problem)

    def _is_left_out(self, name: str) -> bool:
        return any(f"{name}.".startswith(f"{package}.") for package in self._left_out)

    def _refuse(self, problem: str) -> NoReturn:
        self._link.send(f"unsafe {problem}"[:1000].encode(errors="replace"))
        os._exit(0)
