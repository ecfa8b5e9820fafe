"""The main job from end to end, for an encoder and a chat model: deploy, call, see the charge.

Arguments go to each `luminal deploy`, in place of `--budget 20s`.
"""

import os
import shlex
import subprocess
import sys
from urllib.parse import urlsplit

import luminal as lm

ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"
CHAT_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "How do I reset my password?"
PASSAGES = [
    "Our office is closed on public holidays.",
    "Forgot your login? Follow the link in the recovery email.",
    "Invoices are sent on the first of each month.",
]
NEXT = """
The platform keeps running after the reply below. Try next:

  source .venv/bin/activate
  luminal chat chat          talk to the model
  luminal explain chat       what the compiler chose, and why
  luminal usage              this month's bill
  eval "$(luminal env)"      then any OpenAI client reaches "chat" and "minilm"
  luminal deploy model.onnx  your own model
  luminal down               stop the platform
"""


def luminal(*arguments: str) -> None:
    print(f"\n$ luminal {shlex.join(arguments)}", flush=True)
    if status := subprocess.call([sys.executable, "-m", "luminal", *arguments]):
        sys.exit(status)


def platform_is_up_here() -> bool:
    try:
        with lm.Client() as client:
            return urlsplit(client.login.url).hostname == "127.0.0.1" and client.status().ready
    except lm.LuminalError:
        return False


def main() -> None:
    for name in ("LUMINAL_URL", "LUMINAL_API_KEY", "LUMINAL_CA_BUNDLE"):
        os.environ.pop(name, None)  # The demo must not run up a bill on another platform.
    luminal("export", ENCODER, "-o", "graph.lmg")
    if not platform_is_up_here():
        luminal("up", "--detach")
    options = sys.argv[1:] or ["--budget", "20s"]
    luminal("deploy", "graph.lmg", "--name", "minilm", *options)

    with lm.Client() as client:
        print(f"\nPOST {client.login.url}/v1/embeddings\n\n  Similarity to {QUESTION!r}:")
        question, *passages = client.embed("minilm", [QUESTION, *PASSAGES])
        for score, passage in sorted(zip(passages @ question, PASSAGES, strict=True))[::-1]:
            print(f"  {score:5.2f}  {passage}")
        (receipt,) = client.requests(model="minilm", limit=1)
    luminal("requests", receipt.id)

    luminal("deploy", CHAT_MODEL, "--name", "chat", *options)
    print(NEXT, end="")
    luminal(
        "chat",
        "chat",
        "In one sentence, what is gravity?",
        "--temperature",
        "0",
        "--max-tokens",
        "100",
    )


if __name__ == "__main__":
    main()
