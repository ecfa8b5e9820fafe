"""What a graph takes, holds and costs, and a drawing of it. Nothing here compiles or runs it."""

from luminal.inspection.facts import Facts, inspect
from luminal.inspection.page import html

__all__ = ["Facts", "html", "inspect"]
