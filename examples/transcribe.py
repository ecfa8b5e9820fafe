"""Deploy Whisper and transcribe a recording. Run `luminal up --detach` first."""

from pathlib import Path
from typing import Annotated

import typer

import luminal as lm
from luminal.money import dollars

SPEECH = Path(__file__).with_name("speech.ogg")


def main(
    recording: Annotated[Path, typer.Argument()] = SPEECH,
    source: str = "hf:openai/whisper-tiny",
    budget: float = 0,
) -> None:
    with lm.Client() as client:
        whisper = client.deploy(source, "whisper", budget=budget)
        heard = whisper.transcribe(recording)
        receipt = client.receipt(heard.request_id)
    for segment in heard.segments:
        print(f"{segment.start:6.2f} {segment.end:6.2f} {segment.text}")
    print(
        f"{heard.duration:.1f} s of {heard.language.title()} took "
        f"{receipt.execution_ns / 1e9:.2f} s and cost {dollars(receipt.charge_nanousd)}."
    )


if __name__ == "__main__":
    typer.run(main)
