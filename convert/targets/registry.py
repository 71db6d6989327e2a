"""Every value of target=."""

from convert.targets.hf import HuggingFace
from convert.targets.native import Native
from convert.targets.target import Target

TARGETS: dict[str, Target] = {"native": Native(cached=False), "native-kv": Native(cached=True), "hf": HuggingFace()}
