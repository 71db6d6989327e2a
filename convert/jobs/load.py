"""Load an artifact as a PyTorch module, without initialising its weights at random first."""

from pathlib import Path

from convert.artifact.manifest import listed_files
from convert.errors import ConvertError
from convert.files import paths
from convert.model.decoder import Decoder
from convert.model.devices import choose_device
from convert.pipeline import to_model
from convert.sources.adapters.files import Adapter
from convert.sources.repo import LocalRepo, Repo
from convert.sources.source import Source
from convert.stages.read import read
from convert.targets import read_tokenizer
from convert.text.files import NoTokenizer
from convert.text.tokenizer.reader import Tokenizer


def load_artifact(path: Path, device: str) -> tuple[Decoder, Tokenizer | None]:
    """Return the artifact's model, and its tokenizer if it has one."""
    if not paths.exists(path):
        raise ConvertError(f"No such file or folder: {path}")
    repo: Repo = LocalRepo(path)
    if ours := listed_files(path):  # What the user has saved beside them since is no part of the artifact.
        repo = repo.only(ours)
    checkpoint = read(Source(repo), Adapter.beside(repo))
    model = to_model(checkpoint)
    # Keep the file's causal masks, so that the state dict loads into the same class of the book.
    masks = {name: tensor for name, tensor in checkpoint.tensors.items() if name.endswith(".att.mask")}
    module = Decoder(model, masks, choose_device(device))
    try:
        return module, read_tokenizer(checkpoint.layout, repo, checkpoint.saved)
    except NoTokenizer:
        return module, None
