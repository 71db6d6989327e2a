"""Which tokenizer goes with the weights: the one named, their neighbour if it fits, or the stock one."""

from collections.abc import Callable
from dataclasses import dataclass

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.sources.repo import Repo
from convert.text.files import GENERATION, MODEL_CONFIG, SETTINGS, TEMPLATE, Files, NoTokenizer, OtherKind, Unportable
from convert.text.tokenizer.config import TokenizerConfig, read_config
from convert.text.tokenizer.reader import Tokenizer, read_tokenizer

SPARE_ROWS = 128


@dataclass(frozen=True)
class Candidate:
    files: Files
    settings: TokenizerConfig
    tokenizer: Tokenizer | None  # None for a kind that only transformers reads.


def choose(
    own: Repo, named: Repo | None, stock: Callable[[], Repo] | None, model_config: Json, vocab_size: int
) -> tuple[Candidate | None, list[str]]:
    """The tokenizer, and those that were passed over."""
    if named:
        found = _read(Files.named(named), vocab_size)
        if isinstance(found, str):
            raise ConvertError(f"tokenizer={named} cannot be this model's: {found}. Name the one it was trained with.")
        return found, []
    passed_over, files = [], Files.of(own)
    is_artifact = GENERATION in files and MODEL_CONFIG in files
    found = _read(files, vocab_size, model_config, is_bare=not model_config and not is_artifact)
    if isinstance(found, Candidate):
        return found, []
    if names := files.vocabularies or [name for name in (SETTINGS, TEMPLATE) if name in files]:
        passed_over.append(f"{', '.join(names)} beside the weights ({found})")
    if stock:
        try:
            repo = stock()
        except NoTokenizer as reason:
            return None, [*passed_over, str(reason)]
        found = _read(Files.of(repo), vocab_size)
        if isinstance(found, Candidate):
            return found, passed_over
        passed_over.append(f"the tokenizer of {repo.name} ({found})")
    return None, passed_over


def _read(files: Files, vocab_size: int, model_config: Json | None = None, is_bare: bool = False) -> Candidate | str:
    """The tokenizer, or why it cannot be this model's."""
    settings = read_config(files, model_config)
    try:
        tokenizer = read_tokenizer(files, settings)
    except OtherKind:
        return Candidate(files, settings, None)
    except Unportable as reason:
        return str(reason)
    except NoTokenizer:
        return "it holds no vocabulary of a known kind"
    return _misfit(tokenizer, vocab_size, is_bare) or Candidate(files, settings, tokenizer)


def _misfit(tokenizer: Tokenizer, vocab_size: int, is_bare: bool) -> str | None:
    # People add a pad token and leave the embedding as it is. The small Gemmas have no row for their image token.
    last = next((text for text, id_ in tokenizer.special.items() if id_ == vocab_size), "")
    has_stray = last in (tokenizer.roles.get("pad_token"), "<image_soft_token>") or "pad" in last.lower()
    # Embeddings are padded to a round size. Any other large gap means that this is another model's tokenizer.
    spare = max(SPARE_ROWS, vocab_size // 10 if vocab_size % 64 == 0 else 0)
    if tokenizer.size - has_stray > vocab_size or (is_bare and tokenizer.size < vocab_size - spare):
        return f"it has {tokenizer.size:,} tokens, and the model has {vocab_size:,}"
    return None
