"""`luminal transcribe`: the transcript goes to stdout, and its charge to stderr."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from luminal.cli.options import Json
from luminal.cli.output import duration, say, show, show_json
from luminal.money import dollars

app = typer.Typer()


class Subtitles(StrEnum):
    SRT = "srt"
    VTT = "vtt"


@app.command()
def transcribe(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A Whisper model, or NAME@VERSION.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording. - reads stdin.")],
    language: Annotated[
        str | None, typer.Option(help="A code such as en. By default it is detected.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="Text whose spelling to follow.")] = None,
    subtitles: Annotated[Subtitles | None, typer.Option(help="Write subtitles instead.")] = None,
    as_json: Json = False,
) -> None:
    """Write down what is said in a recording."""
    from luminal.client import Client

    audio = sys.stdin.buffer.read() if str(file) == "-" else file
    hints: dict[str, Any] = {"language": language, "prompt": prompt}
    with Client() as client:
        if subtitles:
            cues = client.subtitles(name, audio, subtitles.value, **hints)
            show_json(cues) if as_json else show(cues.removesuffix("\n"))
            return
        heard = client.transcribe(name, audio, **hints)
        receipt = client.receipt(heard.request_id)
    if as_json:
        show_json({**heard.model_dump(), "receipt": receipt})
        return
    show(heard.text)
    say(
        f"[{heard.duration:.1f} s of {heard.language.title()}; "
        f"{duration(receipt.execution_ns)} of execution; {dollars(receipt.charge_nanousd)}]"
    )
