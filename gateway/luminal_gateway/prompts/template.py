"""A chat template, in the environment that transformers gives it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from luminal_infra.errors import BadRequestError


class Template:
    def __init__(self, source: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _tojson
        environment.globals.update(
            raise_exception=_refuse,
            strftime_now=lambda layout: datetime.now().strftime(layout),
            dict=_Dict(),
            namespace=_Namespace,
        )
        with _explained():
            self._compiled = environment.from_string(source)

    def render(self, variables: Mapping[str, Any]) -> str:
        with _explained():
            return self._compiled.render(variables)


class _RefusalError(TemplateError):
    """The template itself says what is wrong with the messages."""


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Dict:
    """The real class would lend its methods to a template, past the sandbox's checks."""

    __call__: Callable[..., Any] = staticmethod(dict)
    fromkeys = staticmethod(dict.fromkeys)


class _Namespace(Namespace):
    """Python looks up names such as `__html__` by itself, so a template may not plant them."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace may not hold {name!r}")
        super().__setitem__(name, value)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes for HTML, and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: object) -> NoReturn:
    raise _RefusalError(str(message))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except _RefusalError as error:
        raise BadRequestError(
            f"The model's chat template refuses the messages: {error!s:.500}"
        ) from None
    except TemplateSyntaxError as error:
        raise BadRequestError(
            f"The model's chat template is not valid Jinja, at line {error.lineno}: "
            f"{str(error.message).rstrip('.'):.500}. Correct it, and deploy again."
        ) from None
    except Exception as error:  # A template can raise anything.
        reason = "it needs too much memory" if isinstance(error, MemoryError) else error
        raise BadRequestError(
            f"The model's chat template failed: {reason!s:.500}. "
            "Change the messages, or correct the template and deploy again."
        ) from None
