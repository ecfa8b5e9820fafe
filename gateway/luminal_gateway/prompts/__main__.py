"""A prompter's process. Its standard input is a socket to the gateway, and it ends with that."""

import pickle
import socket
from contextlib import suppress

from luminal_gateway.prompts.jobs import Prompt
from luminal_gateway.prompts.limits import TEMPLATE_OR_SCHEMA, WHOLE_JOB
from luminal_gateway.prompts.prompter import Prompter
from luminal_infra.errors import BadRequestError


def main() -> None:
    gateway = socket.socket(fileno=0)
    incoming = gateway.makefile("rb")
    language, prompter = pickle.load(incoming), None
    while True:
        job, context = pickle.load(incoming)
        result: list[Prompt] | BadRequestError
        try:
            with WHOLE_JOB():
                prompter = prompter or Prompter(language, TEMPLATE_OR_SCHEMA)
                result = prompter.prepare(job, context)
        except BadRequestError as error:
            result = error
        except MemoryError:
            result = BadRequestError("The request needs too much memory; send less.")
        frame = pickle.dumps(result)
        gateway.sendall(len(frame).to_bytes(8) + frame)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main()
