"""Whatever the manual names exists: files, anchors, commands, targets, variables and routes."""

import ast
import json
import re
from fnmatch import fnmatch
from functools import cache
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
import typer

import luminal as lm
from luminal import cli
from luminal.client.login import Login, environment
from luminal_infra.settings import Settings
from tests.manual.belongings import BELONGINGS
from tests.manual.pages import PAGES, ROOT, Block, commands_in
from tests.manual.unrun import UNRUN, obstacles, to_run

SETTINGS = {f"LUMINAL_{name.upper()}" for name in Settings.model_fields}
ROUTE = re.compile(
    r"(?:\b(GET|POST|PUT|DELETE) |(?<![\w/.}]))(/(?:v1|v2|api|health|ready|metrics)\b[\w/*@.-]*)"
)

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


@cache
def parser():
    """The real command line, whose commands do nothing."""
    unvisited = [root := typer.main.get_command(cli.app)]
    for command in unvisited:
        command.callback = None
        unvisited += getattr(command, "commands", {}).values()
    return root


@cache
def routes():
    from luminal_gateway.app import create_app

    return create_app(SimpleNamespace(settings=Settings())).openapi()["paths"]


def is_route(method, path):
    path = re.sub(r"/$", "/*", path.rstrip("."))
    for template, methods in routes().items():
        pattern = re.sub(r"{\w+}", "[^/]+", template.replace("{route}", ".+"))
        matches = re.fullmatch(pattern, path) or fnmatch(template, path)
        if matches and (not method or method.lower() in methods):
            return True
    return False


def mentioned(page):
    """Commands in blocks, and those in prose, which may be partial or have placeholders."""
    return page.commands + [span.split() for span in page.spans if span.strip()]


@each_page
def test_links_and_anchors_resolve(page):
    for link in page.links:
        if not link.startswith("https://"):
            path, _, anchor = unquote(link).partition("#")
            target = page.path.parent / path if path else page.path
            assert target.exists(), link
            assert not anchor or anchor in PAGES[target.name].anchors, link


def test_the_readme_leads_to_every_page():
    linked = {link.removeprefix("docs/") for link in PAGES["README.md"].links}
    assert set(PAGES) - linked == {"README.md"}


@each_page
def test_commands_in_blocks_parse(page):
    for program, *arguments in page.commands:
        if program == "luminal":
            parser().main(arguments, "luminal", standalone_mode=False)


@each_page
def test_commands_in_prose_have_those_options(page):
    for span in page.spans:
        if span.startswith("luminal "):
            command, words = parser(), span.split()[1:]
            while hasattr(command, "commands") and words and words[0][0].islower():
                command = command.commands[words.pop(0)]
            options = {name for p in command.params for name in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", span)) <= options | {"--help"}, span


@each_page
def test_targets_modules_and_files_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for words in mentioned(page):
        if words[0] == "make":
            assert {word for word in words[1:] if re.fullmatch(r"[a-z-]+", word)} <= set(targets)
        if words[:2] == ["python", "-m"] and words[2].startswith("tests."):
            module = ROOT / words[2].replace(".", "/")
            assert module.with_suffix(".py").exists() or (module / "__main__.py").exists(), words
        for word in words:
            made_by_the_reader = word.startswith(("infra/.env", "infra/tls/"))
            if re.match(r"(examples|tests|docs|infra)/", word) and not made_by_the_reader:
                assert any(ROOT.glob(word)), word


@each_page
def test_python_names_exist(page):
    for span in page.spans:
        if called := re.match(r"(lm|client)\.(\w+)", span):
            assert hasattr({"lm": lm, "client": lm.Client}[called[1]], called[2]), span


def test_the_variables_are_the_settings_and_those_of_a_login():
    named = {name for page in PAGES.values() for name in re.findall(r"LUMINAL_\w+", page.text)}
    of_a_login = environment(Login("https://127.0.0.1", "key"))
    assert named - set(of_a_login) == SETTINGS


@each_page
def test_routes_exist(page):
    code = "\n".join([*page.spans, *(block.text for block in page.blocks)])
    assert [route for route in ROUTE.findall(code) if not is_route(*route)] == []


@each_page
def test_each_block_is_run_or_listed_or_is_output(page):
    for block in to_run(page.blocks):
        assert obstacles(block) == [], f"Mend {block}, or list it in unrun.py."
    for block in page.blocks:
        if block.language == "python":
            ast.parse(block.text)
        elif block.language == "json":
            json.loads(block.text)
        elif not block.is_code:
            assert block.language in ("", "text"), f"No test reads {block}."
            commands = re.findall(r"^(?:\$|luminal|curl|make|python|import) ", block.text, re.M)
            assert not commands, f"Mark {block} as sh, console or python."


def test_each_entry_of_the_lists_has_its_one_block():
    for name, listed in UNRUN.items():
        for piece in listed:
            assert sum(piece in b.text for b in PAGES[name].blocks if b.is_code) == 1, (name, piece)
    assert all(to_run(PAGES[name].blocks) for name in BELONGINGS)


@pytest.mark.parametrize(
    ("script", "obstacle"),
    [
        ("luminal login https://models.example.com", "models.example.com"),
        ("luminal up --host 0.0.0.0", "0.0.0.0"),
        ("luminal up --ray-address head:6379", "head"),
        ("curl example.com", "curl example.com"),
        ("luminal env | docker run x", "docker"),
    ],
)
def test_a_block_that_would_leave_the_machine_is_found_by_its_text(script, obstacle):
    assert obstacles(Block("new.md", 1, "sh", script)) == [obstacle]


def test_a_wrong_command_or_route_is_found():
    ((_, *arguments),) = commands_in("A=b luminal keys \\\n create --role king > key  # comment")
    with pytest.raises(typer.BadParameter, match="king"):
        parser().main(arguments, "luminal", standalone_mode=False)
    assert not is_route("PUT", "/api/keys")
    assert not is_route("", "/v1/images/*")
