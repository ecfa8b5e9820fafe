"""A child process for work that may crash or never end: saturation, and running generated code.

It starts on first use and is kept, since it costs more to start than a small graph does to compile.
It ends when its parent does, because its pipe closes.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from luminal.errors import CompileError
from luminal_executors import DeviceLostError

P = ParamSpec("P")
T = TypeVar("T")


class ChildDiedError(CompileError):
    """The work crashed its process or its device, or ran out of time."""


class Child:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(
        self, seconds: float, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`function(*args, **kwargs)` in the child. What it raises is raised here."""
        with self._turn:
            process = self._start()
            assert process.stdin is not None and process.stdout is not None
            try:
                pickle.dump((seconds, function, args, kwargs), process.stdin, protocol=5)
                process.stdin.flush()
                outcome: tuple[T] | Exception = pickle.load(process.stdout)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                raise ChildDiedError(_cause(process.wait(), function, seconds)) from None
            except BaseException:
                self.stop()  # Its answer would reach the next caller.
                raise
            if isinstance(outcome, DeviceLostError):  # Only a new process gets the device back.
                self.stop()
                raise ChildDiedError(
                    f"The generated code failed on the device: {outcome} This is a bug in Luminal; "
                    "please report it with the graph."
                )
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def stop(self) -> None:
        """The next call gets a new process."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={
                    **os.environ,
                    "OPENBLAS_NUM_THREADS": "1",
                    "PYTHONPATH": os.pathsep.join(sys.path),
                },
            )
        return self._process


def _cause(status: int, function: Callable[..., object], seconds: float) -> str:
    what = f"The compiler's step {function.__name__!r}"
    if status == -signal.SIGALRM:
        return f"{what} took more than {seconds:.0f} s; compile a smaller graph, or smaller sizes."
    if status == -signal.SIGKILL:
        return f"{what} was killed, most likely for lack of memory; free some and try again."
    return f"{what} crashed with status {status}. This is a bug in Luminal; please report it."


def serve() -> None:
    """The child's side."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever libraries print must stay out of the replies.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    threading.Thread(target=_follow_parent, args=(os.getppid(),), daemon=True).start()
    while requests.peek(1):
        seconds, function, args, kwargs = pickle.load(requests)
        signal.alarm(math.ceil(seconds))  # Its default action ends even native code.
        try:
            outcome: object = (function(*args, **kwargs),)
        except Exception as error:
            error.add_note(traceback.format_exc())
            outcome = error
        signal.alarm(0)
        pickle.dump(outcome, replies, protocol=5)
        replies.flush()
        del args, kwargs, outcome


def _follow_parent(parent: int) -> None:
    """A busy child does not notice that its pipe has closed."""
    while os.getppid() == parent:
        threading.Event().wait(0.5)
    os._exit(1)


CHILD = Child()
