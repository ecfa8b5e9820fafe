"""Which rules a kernel owes its shape to, for `luminal explain`."""

from collections.abc import Container, Iterator

from luminal.ir.node import postorder
from luminal_compiler.lowering.partition import Group
from luminal_compiler.rewriting.extract import Extraction
from luminal_compiler.terms import POINTWISE, Term


def rules_behind(group: Group, extraction: Extraction, stored: Container[Term]) -> Iterator[str]:
    own = {stage.term for stage in group.stages}
    terms = postorder(own, lambda term: term.operands if term in own or term not in stored else ())
    computed = [term for term in terms if term in own or term not in stored]
    made_by = extraction.made_by
    yield from sorted({made_by[term] for term in computed if term in made_by})
    if any(term.op in POINTWISE and term not in own for term in computed):
        yield "elementwise fusion"
    if any(stage.anchor and stage.anchor is not stage.term for stage in group.stages):
        yield "epilogue fusion"
    if len(group.stages) > 1:
        yield "tile fusion"
    if group.stream:
        yield "one pass"
    if group.limits:
        yield "masks as bounds"
