"""Which tokenizer goes with the weights: the one named, their neighbour if it fits, or the stock one."""

from collections.abc import Callable
from dataclasses import dataclass

from convert.errors import ConvertError
from convert.files.jsonfile import Json
from convert.sources.repo import Repo
from convert.text.faults import NoTokenizer, OtherKind
from convert.text.files import GENERATION, MODEL_CONFIG, SETTINGS, TEMPLATE, Files
from convert.text.settings import Settings, read_settings
from convert.text.tokenizer import Tokenizer, read_tokenizer

SPARE_ROWS = 128


@dataclass(frozen=True)
class Candidate:
    files: Files
    settings: Settings
    tokenizer: Tokenizer | None  # None for a kind that only transformers reads.


def choose(
    own: Repo, named: Repo | None, stock: Callable[[], Repo] | None, model_config: Json, vocab_size: int
) -> tuple[Candidate | None, list[str]]:
    """The tokenizer, and those that were passed over."""
    if named:
        found = _read(Files.named(named))
        if fault := _misfit(found, vocab_size):
            raise ConvertError(f"tokenizer={named} cannot be this model's: {fault}. Name the one it was trained with.")
        return found, []
    passed_over, files = [], Files.of(own)
    found = _read(files, model_config)
    is_artifact = GENERATION in files and MODEL_CONFIG in files
    if not (fault := _misfit(found, vocab_size, is_bare=not model_config and not is_artifact)):
        return found, []
    if names := files.vocabularies or [name for name in (SETTINGS, TEMPLATE) if name in files]:
        passed_over.append(f"{', '.join(names)} beside the weights ({fault})")
    if stock:
        found = _read(Files.of(repo := stock()))
        if not (fault := _misfit(found, vocab_size)):
            return found, passed_over
        passed_over.append(f"the tokenizer of {repo.name} ({fault})")
    return None, passed_over


def _read(files: Files, model_config: Json | None = None) -> Candidate | None:
    settings = read_settings(files, model_config)
    try:
        return Candidate(files, settings, read_tokenizer(files, settings))
    except OtherKind:
        return Candidate(files, settings, None)
    except NoTokenizer:
        return None


def _misfit(found: Candidate | None, vocab_size: int, is_bare: bool = False) -> str | None:
    if found is None:
        return "it holds no vocabulary of a known kind"
    if (tokenizer := found.tokenizer) is None:
        return None
    # People add a pad token and leave the embedding as it is.
    pads = (text for text in tokenizer.special if text == tokenizer.roles.get("pad_token") or "pad" in text.lower())
    has_stray_pad = any(tokenizer.special[text] == vocab_size for text in pads)
    # Embeddings are padded to a round size. Any other large gap means that this is another model's tokenizer.
    spare = max(SPARE_ROWS, vocab_size // 10 if vocab_size % 64 == 0 else 0)
    if tokenizer.size - has_stray_pad > vocab_size or (is_bare and tokenizer.size < vocab_size - spare):
        return f"it has {tokenizer.size:,} tokens, and the model has {vocab_size:,}"
    return None
