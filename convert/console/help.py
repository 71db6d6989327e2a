"""The page of --help."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

INDENT, WIDTH = 24, 80


def help_page(**lists: Sequence[str]) -> str:
    page = Path(__file__).with_name("help.txt").read_text("utf-8")
    return page.format(**{place: _wrapped(names) for place, names in lists.items()})


def _wrapped(names: Sequence[str]) -> str:
    lines = textwrap.wrap(", ".join(names) or "none found", WIDTH - INDENT, break_on_hyphens=False)
    return f"\n{' ' * INDENT}".join(lines)
