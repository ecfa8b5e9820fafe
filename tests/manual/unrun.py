"""The blocks that these tests do not run, and why. Every other block is run."""

import re

from tests.manual.pages import Block, commands_in

_OWN_TARGET = "It runs a target of the Makefile, which is a test of its own"
_HOSTS = "It names hosts other than loopback"
_GPU = "It needs a GPU"
_EXTENDS = "It extends the product, so `tests/compiler/test_extending.py` runs it"

# For each page: a piece of one block's text, and the reason.
UNRUN = {
    "README.md": {"make demo": _OWN_TARGET},
    "architecture.md": {"def sinc": _EXTENDS, "def shrink": _EXTENDS},
    "caps.md": {"pytest tests/billing": "`make test` and `make test-cluster` run these tests"},
    "cluster.md": {"ray start": f"{_HOSTS}; `make test-cluster` does the like on loopback"},
    "cuda.md": {"--device h100": _GPU, "make gpu-check": _GPU},
    "deploying.md": {
        "--device h100,l4": _GPU,
        "inspect resnet50.onnx": "It shows the output for a file of 100 MB",
    },
    "diffusion.md": {"diffusion.py": "It downloads 4 GB; the example is tested on tiny networks"},
    "installing.md": {"pip install": "It changes the environment; `make test-install` does it"},
    "operations.md": {
        "docker build": "It needs Docker",
        "docker compose": "It needs Docker",
        "kubectl create": "It needs Kubernetes",
        "aws s3 sync": "It needs Amazon's S3",
    },
    "serving.md": {"--gpus l40s": _GPU, "--host 0.0.0.0": _HOSTS},
}

_PROGRAMS = {
    *("luminal", "python", "curl"),
    *("source", "eval", "export", "echo", "umask", "tar", "mkdir", "mv"),
}
_HOST = re.compile(r"(?:\w://|--host[ =]|-address[ =])([^\s/:'\"]+)|(\b\d+(?:\.\d+){3}\b)")


def reason_not_to_run(block: Block) -> str | None:
    listed = UNRUN.get(block.page, {})
    return next((reason for piece, reason in listed.items() if piece in block.text), None)


def obstacles(block: Block) -> list[str]:
    """What in a block could leave this machine, or needs more than the tests have."""
    hosts = {"".join(groups) for groups in _HOST.findall(block.text)} - {"127.0.0.1", "localhost"}
    commands = commands_in(block.script)
    programs = {words[0] for words in commands} - _PROGRAMS
    fetches = [
        " ".join(words)
        for words in commands
        if words[0] == "curl" and not words[1].startswith(("$OPENAI_BASE_URL/", "$LUMINAL_URL/"))
    ]
    return sorted([*hosts, *programs, *fetches])


def to_run(blocks: list[Block]) -> list[Block]:
    return [block for block in blocks if block.is_code and not reason_not_to_run(block)]
