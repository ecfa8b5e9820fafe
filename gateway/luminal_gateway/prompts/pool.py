"""The prompters' processes, as the gateway sees them."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from luminal.bundle import TEMPLATE, TOKENIZER, Bundle, ChatTask
from luminal.language import Language
from luminal_gateway.prompts.jobs import Job, Prompt
from luminal_gateway.prompts.limits import TEMPLATE_OR_SCHEMA, WHOLE_JOB
from luminal_infra.errors import BadRequestError, OverloadedError, ServiceError, UnavailableError

_MOST_IDLE = 16
_IDLE_SECONDS = 900


def language_of(bundle: Bundle) -> Language:
    task = bundle.task
    assert isinstance(task, ChatTask)
    template = bundle.assets[TEMPLATE].decode() if TEMPLATE in bundle.assets else None
    return Language(bundle.assets[TOKENIZER], template, dict(task.special_tokens), task.end_tokens)


@dataclass
class _Process:
    child: subprocess.Popen[bytes]
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def start(cls, language: Language) -> "_Process":
        ours, theirs = socket.socketpair()
        with theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "luminal_gateway.prompts"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"TOKENIZERS_PARALLELISM": "false"},
                start_new_session=True,  # Ctrl-C must leave it to the requests that are draining.
            )
        process = cls(child, *await asyncio.open_unix_connection(sock=ours))
        process.writer.write(pickle.dumps(language))
        return process

    async def ask(self, job: Job, context: int) -> list[Prompt] | BadRequestError:
        try:
            self.writer.write(pickle.dumps((job, context)))
            length = int.from_bytes(await self.reader.readexactly(8))
            result: list[Prompt] | BadRequestError = pickle.loads(
                await self.reader.readexactly(length)
            )
        except (EOFError, ConnectionError):
            raise _cause_of_death(await asyncio.to_thread(self.child.wait)) from None
        return result

    def stop(self) -> None:
        self.writer.close()
        self.child.kill()
        asyncio.get_running_loop().run_in_executor(None, self.child.wait)


class Prompters:
    """An organisation has one job running at a time, so it can keep at most one core busy."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._idle: dict[Hashable, tuple[_Process, asyncio.TimerHandle]] = {}
        """The least recently used comes first."""

    async def prepare(
        self, org_id: int, graph_id: str, language: Callable[[], Language], job: Job, context: int
    ) -> list[Prompt]:
        turn, key = self._turns[org_id], (org_id, graph_id)
        try:
            async with asyncio.timeout(self._patience):
                await turn.acquire()
        except TimeoutError:
            raise OverloadedError("Too many prompts wait to be encoded. Send fewer.") from None
        try:
            process = self._take(key) or await _Process.start(language())
            try:
                result = await process.ask(job, context)
            except BaseException:
                process.stop()
                raise
            self._keep(key, process)
        finally:
            turn.release()
        if isinstance(result, BadRequestError):
            raise result
        return result

    def close(self) -> None:
        for key in list(self._idle):
            self._retire(key)

    def _take(self, key: Hashable) -> _Process | None:
        if key not in self._idle:
            return None
        process, expiry = self._idle.pop(key)
        expiry.cancel()
        if process.child.poll() is None:
            return process
        process.stop()
        return None

    def _keep(self, key: Hashable, process: _Process) -> None:
        expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, key)
        self._idle[key] = process, expiry
        if len(self._idle) > _MOST_IDLE:
            self._retire(next(iter(self._idle)))

    def _retire(self, key: Hashable) -> None:
        if process := self._take(key):
            process.stop()


def _cause_of_death(status: int) -> ServiceError:
    if -status == TEMPLATE_OR_SCHEMA.signal:
        return BadRequestError(
            f"The model's chat template, or the JSON schema, ran for over "
            f"{TEMPLATE_OR_SCHEMA.seconds} s. Simplify the request, or correct the template."
        )
    if -status == WHOLE_JOB.signal:
        return BadRequestError(
            f"The model's tokenizer ran for over {WHOLE_JOB.seconds} s. Send less text."
        )
    if -status in (signal.SIGABRT, signal.SIGSEGV):  # As Rust ends when memory or stack runs out.
        return BadRequestError("The prompt or the JSON schema needs too much memory; simplify it.")
    return UnavailableError("The process that encodes this model's prompts ended. Retry.")
