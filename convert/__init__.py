"""Verified, streaming conversion between Hugging Face checkpoints and the book's models.

Importing this package imports nothing heavy: --help and an up-to-date run never need torch.
"""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convert.errors import ConvertError

if TYPE_CHECKING:
    from convert.inference.decoder import Decoder
    from convert.jobs.result import Result
    from convert.text.tokenizer import Tokenizer

__version__ = "0.1.0"
__all__ = ["ConvertError", "load", "run"]

# A call changes and restores settings that torch keeps for the whole process, so calls from threads take turns.
_ONE_CALL = threading.RLock()


def run(**settings: Any) -> Result:
    """One conversion, with the command's settings: run(model="gpt2-medium", sample={"prompt": "Hi"})."""
    with _ONE_CALL:
        from convert.config.compose import compose
        from convert.config.overrides import from_python
        from convert.jobs.runner import run_job

        return run_job(compose(list(from_python(settings))))


def load(folder: str | Path, device: str = "cpu") -> tuple[Decoder, Tokenizer | None]:
    """An artifact as a trainable module in eval mode, and its tokenizer if it has one."""
    from convert.inference.devices import choose_device
    from convert.loading import load_model
    from convert.sources.local import LocalRepo
    from convert.text.tokenizer import NoTokenizer, load_tokenizer

    path = Path(folder).expanduser()
    if not path.exists():
        raise ConvertError(f"No such file or folder: {path}")
    repo = LocalRepo(path)
    model = load_model(repo, choose_device(str(device).lower()), mapped=False)
    try:
        return model, load_tokenizer(repo)
    except NoTokenizer:
        return model, None
