"""manifest.json: what an artifact was made from, and what it must contain."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, fields
from itertools import takewhile
from pathlib import Path

from convert.config.settings import QUANTISED
from convert.console.text import percent_text
from convert.errors import ConvertError
from convert.files import paths
from convert.files.digests import Digest, Digests
from convert.files.disk import Json, json_bytes, read_json
from convert.sources.adapters.files import ADAPTER_CONFIG
from convert.sources.repo import LocalRepo, Repo
from convert.sources.source import PICKLES, SAFETENSORS
from convert.text.files import Files

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
LATER_KEYS = ("adapter", "assumed", "left_out", "notes")  # The first release wrote format 1 without them.
# The keys of a verification that hold a KL divergence.
COSTS = ("rounding", "approximation")
VERIFICATION_KEYS = ("logit_error", "relative_error", "tolerance", "tokens", "device")
TEXT_NAMES = {"English": "built-in English text"}


@dataclass(frozen=True)
class Manifest:
    family: str
    source: Json
    tokenizer: Json | None
    recipe: Json
    files: dict[str, Digest]
    libraries: dict[str, str]
    verification: Json | None = None
    sample: Json | None = None
    adapter: Json | None = None
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(digest["size"] for digest in self.files.values())

    def to_bytes(self) -> bytes:
        return json_bytes({"format_version": FORMAT_VERSION, **asdict(self)})

    def mismatches(self, folder: Path, digests: Digests) -> dict[str, str]:
        """Return "missing" or "changed" for each file in the folder that does not match its hash."""
        found = digests.of(folder, [name for name in self.files if paths.is_file(folder / name)])
        return {
            name: "changed" if paths.exists(folder / name) else "missing"
            for name, digest in self.files.items()
            if found.get(name) != digest
        }


def cause_name(cause: str, dtype: str) -> str:
    """Return the user's word for one of COSTS."""
    if cause == "rounding" and dtype in QUANTISED:
        return "quantising"
    return cause


def exactness_text(verification: Json, dtype: str) -> str:
    """Return what a verification that passed has shown, in words."""
    text = "the conversion is exact"
    if "rounding" in verification:
        text += f" before {cause_name('rounding', dtype)}"
    if "approximation" in verification:
        text += ", apart from the approximation"
    return text


def cost_text(cost: Json, eval_text: str | None = None) -> str:
    """Return what rounding or an approximation costs, in words. `eval_text` is the file's name, if it may be shown."""
    text = eval_text or TEXT_NAMES.get(cost["text"], cost["text"])
    scored = f"tokens of {text}"
    if chats := cost.get("chats"):
        noun = "chat" if chats == 1 else "chats"
        scored = f"assistant tokens in {chats:,} {noun} of {text}"
        if cost.get("has_plain_text"):
            scored = f"tokens of {text}: its plain text, and the assistant's in {chats:,} {noun}"
    if cut := cost.get("cut"):
        scored += f" ({cut['examples']:,} cut at {cut['tokens']:,} tokens)"
    kept = f"the top token stays for {percent_text(cost['same_top_token'])} of {cost['tokens']:,} {scored}"
    return f"KL divergence {cost['kl']:.2g} from the source; {kept}"


def read_manifest(folder: Path) -> Manifest | None:
    """Return the folder's manifest, or None if it has none or another program wrote its manifest.json."""
    if not paths.is_file(folder / MANIFEST):
        return None
    try:
        content = read_json(folder / MANIFEST)
    except ConvertError:
        return None
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION and "recipe" in content:
        raise ConvertError(f"{folder} has format version {version}, from a newer release. Upgrade to use it.")
    if version != FORMAT_VERSION or not _is_well_formed(content):
        return None
    return Manifest(**{key.name: content[key.name] for key in fields(Manifest) if key.name in content})


def manifest_in(repo: Repo) -> Manifest | None:
    """Return a source's manifest, if the source is an artifact of ours."""
    if MANIFEST not in repo.sizes:
        return None
    return read_manifest(repo.fetch(MANIFEST).parent)


def listed_files(folder: Path) -> list[str]:
    manifest = read_manifest(folder)
    return list(manifest.files) if manifest else []


def is_file_name(name: str) -> bool:
    """Return whether the name is that of a file in the folder or one level down, on every operating system."""
    # Windows drops a final dot or space.
    parts = name.split("/")
    return len(parts) <= 2 and all(re.fullmatch(r"[^\\:\0]+(?<![. ])", part) for part in parts)


def _is_well_formed(content: Json) -> bool:
    """Return whether a manifest has every key that we read, with a value of the right type."""
    required = [key.name for key in fields(Manifest) if key.name not in LATER_KEYS]
    if not all(key in content for key in required):
        return False
    if not all(isinstance(content.get(key, []), list) for key in ("assumed", "left_out", "notes")):
        return False
    if not all(isinstance(content[key], dict) for key in ("source", "recipe", "files")):
        return False
    if not all(isinstance(content.get(key), dict | None) for key in ("verification", "sample", "adapter")):
        return False
    verification = content["verification"]
    if verification and not all(key in verification for key in VERIFICATION_KEYS):
        return False
    for name, digest in content["files"].items():
        if name == MANIFEST or not is_file_name(name):
            return False
        if not isinstance(digest, dict) or not isinstance(digest.get("size"), int):
            return False
    return True


def overruling_files(folder: Path, target: object, ours: Collection[str]) -> list[str]:
    """Return the user's files in the folder that transformers would load in place of ours, or on top of them."""
    if target != "hf" or not paths.is_dir(folder):  # The other targets' programs are given one file's name.
        return []
    repo = LocalRepo(folder)
    # transformers loads the first of these that exists, so only those before ours matter.
    preferred_weights = takewhile(lambda name: name not in ours, (*SAFETENSORS, *PICKLES))
    loaded = [*preferred_weights, ADAPTER_CONFIG, *Files.of(repo).names]
    return [name for name in loaded if name in repo.sizes and name not in ours]
