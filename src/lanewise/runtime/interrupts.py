"""Keeping Ctrl-C prompt, and from being lost, while the main thread compiles or waits."""

import _thread
import ctypes
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, TypeVar

from lanewise.platforms import this_os

T = TypeVar("T")

GLANCE = 0.1  # seconds. A signal that reaches another thread doesn't wake the main one.

_raise_soon = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Python drops an exception that comes during a finaliser or a weak reference's callback.

    Inside this block, one that asks the program to stop is raised again.
    """
    if not _on_main_thread():
        yield
        return
    usual = sys.unraisablehook

    def hook(dropped: "sys.UnraisableHookArgs") -> object:
        if dropped.exc_type is not KeyboardInterrupt or not _on_main_thread():
            return usual(dropped)
        # It would be dropped from this frame too. The result dies after the frame, and runs no Python.
        again = partial(_raise_soon, threading.get_ident(), KeyboardInterrupt)
        return type("Again", (), {"__del__": staticmethod(again)})()

    try:
        sys.unraisablehook = hook
        yield
    finally:
        if sys.unraisablehook is hook:
            sys.unraisablehook = usual


def off_main_thread(job: Callable[[], T], lock: _thread.RLock) -> T:
    """Runs `job` under `lock`, where no signal's handler can cut it short.

    A handler that raises ends only the wait. The job then finishes by itself, if it has begun.
    """
    results: list[T] = []
    errors: list[BaseException] = []
    # Not a Thread or a Future, whose own waits an interrupt can leave broken.
    running, is_wanted = threading.Lock(), True

    def run() -> None:
        try:
            with lock:
                if is_wanted:
                    results.append(job())
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    try:
        running.acquire()
        if not (_on_main_thread() and _started(run)):
            run()
        while not running.acquire(timeout=GLANCE):
            pass
    finally:
        is_wanted = False
    if errors:
        raise errors.pop()
    return results.pop()


def _started(run: Callable[[], None]) -> bool:
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # Python is exiting, or the process may have no more threads
        return False
    return True


def run_child(
    command: Sequence[str], *, stdin: IO[bytes] | int = subprocess.DEVNULL, cwd: str | None = None
) -> subprocess.CompletedProcess[bytes]:
    return run_children(command, [stdin], cwd=cwd)[0]


def run_children(
    command: Sequence[str], inputs: Sequence[IO[bytes] | int], *, cwd: str | None = None
) -> list[subprocess.CompletedProcess[bytes]]:
    """One for each input, side by side. They are killed if a signal's handler raises here.

    A terminal would send Ctrl-C to them too, though the handler may not raise.
    """
    children: list[subprocess.Popen[bytes]] = []
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        with this_os.deaf_to_ctrl_c() as options:
            for stdin in inputs:
                children.append(subprocess.Popen(command, stdin=stdin, cwd=cwd, **pipes, **options))
        return list(map(_finished, children))
    finally:
        for child in children:
            with child:
                child.kill()


def _finished(child: subprocess.Popen[bytes]) -> subprocess.CompletedProcess[bytes]:
    while True:
        with suppress(subprocess.TimeoutExpired):
            output, errors = child.communicate(timeout=GLANCE)
            return subprocess.CompletedProcess(child.args, child.returncode, output, errors)
