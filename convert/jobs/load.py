"""An artifact as a module of our own, with no random initialisation."""

from pathlib import Path

from convert.artifact.manifest import listed_files
from convert.errors import ConvertError
from convert.inference.decoder import Decoder
from convert.inference.devices import choose_device
from convert.inference.streamed import with_copies
from convert.pipeline import read
from convert.sources.local import LocalRepo
from convert.sources.source import Source
from convert.text.tokenizer import NoTokenizer, Tokenizer


def load_artifact(path: Path, device: str) -> tuple[Decoder, Tokenizer | None]:
    if not path.exists():
        raise ConvertError(f"No such file or folder: {path}")
    repo = LocalRepo(path)
    ours = listed_files(path) if path.is_dir() else []
    checkpoint, model = read(Source(repo.only(ours) if ours else repo))
    # With masks exactly when the file has them, so that the state dict loads into the same class of the book.
    masks = {name: tensor for name, tensor in checkpoint.tensors.items() if name.endswith(".att.mask")}
    module = with_copies(model.module(model.spec), model.tensors | masks, choose_device(device))
    try:
        return module, checkpoint.tokenizer(repo)
    except NoTokenizer:
        return module, None
