"""Every value of target=."""

from convert.families.family import Family
from convert.families.layout import Layout
from convert.targets.gguf import GGUF
from convert.targets.hf import HuggingFace
from convert.targets.native import Native
from convert.targets.target import Target

TARGETS: dict[str, Target] = {
    "native": Native(cached=False),
    "native-kv": Native(cached=True),
    "hf": HuggingFace(),
    "gguf": GGUF(),
}


def target_of(family: Family, layout: Layout) -> Target:
    """The one whose files lie as this checkpoint's do."""
    return next((t for t in TARGETS.values() if family.layouts.get(t.layout_name) is layout), TARGETS["native"])
