"""`luminal chat`: replies go to stdout as they are made, and all else to stderr."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from luminal.cli.options import Json
from luminal.cli.output import duration, say, show_json
from luminal.errors import InputError, LuminalError
from luminal.money import dollars
from luminal.text import stdin_lines

if TYPE_CHECKING:
    from luminal.client import Client

app = typer.Typer()

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@app.command()
def chat(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A chat model, or NAME@VERSION.")],
    message: Annotated[
        str | None,
        typer.Argument(metavar="[MESSAGE]", help="Answer this and exit. - reads all of stdin."),
    ] = None,
    system: Annotated[str | None, typer.Option(help="Instructions for the model.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply.")] = None,
    temperature: Annotated[
        float, typer.Option(min=0, max=2, help="0 always takes the likeliest token.")
    ] = 0.7,
    seed: Annotated[int | None, typer.Option(help="Makes replies repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Talk to a model. Each line is a message; each reply is followed by its charge."""
    from luminal.client import Client

    with Client() as client:
        if (task := client.model(name).graph.task) != "chat":
            raise InputError(f"{name} is for {task} tasks. `luminal models` lists the others.")
        sampling = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        instructions = [{"role": "system", "content": system}] if system else []
        talk = _Talk(client, name, sampling, instructions, quiet=as_json)
        if message is not None:
            result: Any = talk.turn("".join(stdin_lines()) if message == "-" else message)
        elif sys.stdin.isatty():
            result = list(_converse(talk))
        else:
            result = [talk.turn(line.rstrip("\n")) for line in stdin_lines() if line.strip()]
    if as_json:
        show_json(result)


@dataclass
class _Talk:
    client: "Client"
    model: str
    sampling: dict[str, Any]
    instructions: list[dict[str, str]]
    quiet: bool
    history: list[dict[str, str]] = field(default_factory=list)

    def turn(self, text: str) -> dict[str, Any]:
        """A turn that fails or is interrupted leaves the history as it was."""
        asked = {"role": "user", "content": text}
        screen = _Screen()
        try:
            reply = self.client.chat(
                self.model,
                [*self.instructions, *self.history, asked],
                on_content=None if self.quiet else partial(screen.write, sys.stdout),
                on_reasoning=None if self.quiet else partial(screen.write, sys.stderr),
                **self.sampling,
            )
        finally:
            screen.end_line()
        self.history += asked, {"role": "assistant", "content": reply.content}
        receipt = self.client.receipt(reply.request_id)
        if not self.quiet:
            cached = f" ({receipt.cached_tokens} cached)" if receipt.cached_tokens else ""
            cut = ", cut short" if reply.finish_reason == "length" else ""
            say(
                f"[{receipt.input_tokens} tokens in{cached}, {receipt.output_tokens} out{cut}; "
                f"{duration(receipt.execution_ns)} of execution; {dollars(receipt.charge_nanousd)}]"
            )
        return {**reply.model_dump(), "receipt": receipt}


class _Screen:
    def __init__(self) -> None:
        self._stream: TextIO | None = None

    def write(self, stream: TextIO, text: str) -> None:
        if stream is not self._stream:
            self.end_line()
            self._stream = stream
        if stream.isatty():  # What a model writes must not command the terminal.
            text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
        print(text, end="", file=stream, flush=True)

    def end_line(self) -> None:
        if self._stream:
            print(file=self._stream, flush=True)


def _converse(talk: _Talk) -> Iterator[dict[str, Any]]:
    with suppress(ImportError):
        import readline  # noqa: F401  (It gives `input` editing and a history.)

    say(f"Talking to {talk.model}. Ctrl-C stops a reply, /clear starts over, and Ctrl-D leaves.")
    while (line := _typed()) not in (None, "/exit", "/quit"):
        if line == "/clear":
            talk.history.clear()
        elif line:
            try:
                yield talk.turn(line)
            except KeyboardInterrupt:
                say("[stopped]")
            except LuminalError as error:
                say(f"Error: {error}")


def _typed() -> str | None:
    try:
        if sys.stdout.isatty():
            return input("\n> ").strip()
        print("\n> ", end="", file=sys.stderr, flush=True)
        return input().strip()
    except (EOFError, KeyboardInterrupt):
        say("")
        return None
