"""The README and docs/, taken apart into code blocks, spans of code, links and anchors."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    @property
    def is_code(self) -> bool:
        return self.language in ("sh", "console", "python")

    @property
    def script(self) -> str:
        """Of a shell block. A `console` block also shows what its commands print."""
        if self.language == "console":
            return "".join(re.findall(r"^\$ (.*\n)", self.text, re.MULTILINE))
        return self.text if self.language == "sh" else ""


class Page:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.text = path, path.name, path.read_text("utf-8")

    @cached_property
    def _tokens(self):
        return _MARKDOWN.parse(self.text)

    @cached_property
    def _inline(self):
        return [child for token in self._tokens for child in token.children or ()]

    @cached_property
    def blocks(self) -> list[Block]:
        found = (token for token in self._tokens if token.type in ("fence", "code_block"))
        return [Block(self.name, token.map[0] + 1, token.info, token.content) for token in found]

    @cached_property
    def spans(self) -> list[str]:
        return [token.content for token in self._inline if token.type == "code_inline"]

    @cached_property
    def links(self) -> list[str]:
        found = (token.attrs.get("href") or token.attrs.get("src") for token in self._inline)
        return list(filter(None, found))

    @cached_property
    def anchors(self) -> set[str]:
        """As GitHub makes them from headings."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        headings = (text.content for token, text in pairs if token.type == "heading_open")
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    @cached_property
    def commands(self) -> list[list[str]]:
        return [command for block in self.blocks for command in commands_in(block.script)]


def commands_in(script: str) -> list[list[str]]:
    """The words of each simple command, with those of `$(...)`, and without variables before it."""
    found = []
    for line in [*script.replace("\\\n", " ").splitlines(), *re.findall(r'"\$\((.+?)\)"', script)]:
        lexer = shlex.shlex(line, posix=True, punctuation_chars="|&;()")
        lexer.whitespace_split = True
        for is_separator, group in groupby(lexer, lambda word: not word.strip("|&;()")):
            words = list(group)
            while words and re.match(r"\w+=", words[0]):
                del words[0]
            if words and not is_separator:
                found.append(words[: words.index(">")] if ">" in words else words)
    return found


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
