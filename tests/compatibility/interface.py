"""All that a program can be written against, as names with their parameters."""

import inspect

import typer

import luminal as lm
from luminal.cli import app


def of_python():
    """Each parameter is its name, after `*` if it needs its keyword, and before `=` if optional."""
    found = {}
    for prefix, module in {
        "": lm,
        "nn.": lm.nn,
        "F.": lm.nn.functional,
        "optim.": lm.optim,
    }.items():
        for name, thing in _public(module):
            found[prefix + name] = _parameters(thing)
            if inspect.isclass(thing) and not issubclass(thing, Exception):
                found |= {f"{prefix}{name}.{x}": _parameters(y) for x, y in _own(thing, module)}
    return found


def of_command_line(command=None, name="luminal"):
    command = command or typer.main.get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    found = {
        name: [each.name + "=" * (not each.required) for each in arguments]
        + [
            f"*{flag}{'=' * (not x.required)}"
            for x in options
            for flag in x.opts + x.secondary_opts
        ]
    }
    for word, inner in getattr(command, "commands", {}).items():
        found |= of_command_line(inner, f"{name} {word}")
    return found


def of_routes(schema):
    def fields(route):
        yield from ((x["name"], x.get("required")) for x in route.get("parameters", ()))
        content = route.get("requestBody", {}).get("content", {})
        for body in (each.get("schema", {}) for each in content.values()):
            body = schema["components"]["schemas"].get(body.get("$ref", "").split("/")[-1], body)
            yield from ((x, x in body.get("required", ())) for x in body.get("properties", ()))

    return {
        f"{method.upper()} {path}": [f"*{x}{'=' * (not required)}" for x, required in fields(route)]
        for path, routes in schema["paths"].items()
        for method, route in routes.items()
    }


def breaks(before, now):
    """What a caller of `before` could trip over."""
    for name, old in before.items():
        if (new := now.get(name)) is None:
            yield f"{name} is gone"
            continue
        places = [each.rstrip("=") for each in new if each[0] != "*"]
        kept = [each.rstrip("=") for each in old if each[0] != "*"]
        if places[: len(kept)] != kept:
            yield f"{name} took {kept}, and takes {places}"
        for lost in sorted(_names(old) - _names(new)):
            yield f"{name} has lost {lost}"
        for needed in sorted(_required(new) - _required(old)):
            yield f"{name} now needs {needed}"


def _names(parameters):
    return {each.strip("*=") for each in parameters}


def _required(parameters):
    return _names(each for each in parameters if each[-1] != "=")


def _public(module):
    home = "luminal" if hasattr(module, "__all__") else "luminal.nn"
    for name in getattr(module, "__all__", None) or dir(module):
        thing = getattr(module, name)
        if name[0] != "_" and (getattr(thing, "__module__", None) or "").startswith(home):
            yield name, thing


def _own(kind, module):
    """A layer's inherited methods are listed once, with `Module`."""
    names = vars(kind) if module is lm.nn else dir(kind)
    theirs = {
        name for base in kind.__mro__[1:] if base.__module__ == "builtins" for name in dir(base)
    }
    wanted = (name for name in names if name[0] != "_" and name not in theirs)
    return ((name, inspect.getattr_static(kind, name)) for name in wanted)


def _parameters(thing):
    if not inspect.isfunction(thing := thing.__init__ if inspect.isclass(thing) else thing):
        return []
    return [
        "*" * (x.kind in (x.KEYWORD_ONLY, x.VAR_KEYWORD))
        + x.name
        + "=" * (x.default is not x.empty or x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD))
        for x in inspect.signature(thing).parameters.values()
        if x.name != "self"
    ]
