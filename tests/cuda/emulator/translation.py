"""Turns the two things in preprocessed CUDA that g++ cannot read into C++, line for line."""

import re

STRING = r'"(?:[^"\\]|\\.)*"'
ASM = re.compile(r"\b(?:asm|__asm__)\b(?:\s*(?:volatile|__volatile__))?\s*\(")
TOKEN = re.compile(rf"{STRING}|^#.*$|.|\n", re.MULTILINE)
SHARED = re.compile(r"extern __shared__ (?:__align__\((\d+)\) )?(\w+) (\w+)\[\];")
OPERAND = re.compile(r"\{[^}]*\}|[^,\s]+")


class TranslationError(Exception):
    pass


def translate(text):
    text = SHARED.sub(r"\2 *const \3 = (\2 *)emulator::SHARED;", text)
    parts, done = [], 0
    while start := ASM.search(text, done):
        sections, end = _sections(text, start.end())
        lines = re.findall(r"\n(?:#.*)?", text[start.start() : end])
        parts += [text[done : start.start()], _call(*sections[:3]), *lines]
        done = end
    return "".join([*parts, text[done:]])


def _sections(text, start):
    """The template, outputs, inputs and clobbers, each as a list, and where the statement ends."""
    sections, depth = [[""]], 0
    for match in TOKEN.finditer(text, start):
        token = match[0]
        depth += (token in "([") - (token in ")]")
        if depth < 0:
            return [[x.strip() for x in xs if x.strip()] for xs in sections], match.end()
        if token == ":" and depth == 0:
            sections.append([""])
        elif token == "," and depth == 0:
            sections[-1].append("")
        elif not token.startswith("#"):
            sections[-1][-1] += token.replace("\n", " ")
    raise TranslationError("An asm statement has no end.")


def _call(template, outputs=(), inputs=()):
    instruction = "".join(string[1:-1] for string in re.findall(STRING, template[0]))
    if not (parts := re.fullmatch(r"\s*([\w.:]+)([^;]*);\s*", instruction)):
        raise TranslationError(f"Not one instruction: {instruction}")
    bound = [re.fullmatch(r'"([=+]?)(\w)"\s*(\(.*\))', x).groups() for x in (*outputs, *inputs)]
    operands = OPERAND.findall(parts[2])
    written = [int(n) for n in re.findall(r"%(\d+)", operands.pop(0))] if outputs else []
    if sorted(written) != list(range(len(outputs))):
        raise TranslationError(f"Its destination is not its outputs: {instruction}")

    def read(operand):
        if operand.startswith("["):
            return f"ptx::address{{{read(operand[1:-1])}}}"
        if operand.startswith("{"):
            registers = OPERAND.findall(operand[1:-1])
            letter = bound[int(registers[0][1:])][1]
            return f"ptx::{letter}{len(registers)}{{{', '.join(map(read, registers))}}}"
        if not operand.startswith("%"):
            return operand
        direction, letter, expression = bound[int(operand[1:])]
        if direction == "=":
            raise TranslationError(f"It reads {operand}, which is only an output: {instruction}")
        return expression if letter == "n" else f"(ptx::{letter}){expression}"

    call = f"ptx::{re.sub(r'[.:]+', '_', parts[1])}({', '.join(map(read, operands))})"
    if len(written) < 2:
        return f"{bound[0][2]} = {call}" if written else call
    stores = " ".join(f"{bound[n][2]} = result{n};" for n in written)
    return (
        f"do {{ auto [{', '.join(f'result{n}' for n in written)}] = {call}; {stores} }} while (0)"
    )
