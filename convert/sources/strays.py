"""Why a folder that a trainer left holds no model that can be read, and what turns it into one."""

import re
import shlex

from convert.errors import ConvertError
from convert.formats.remedies import JOIN_ZERO
from convert.sources.repo import Repo

SMALLEST_MODEL_BYTES = 50_000
TEXT_SUFFIXES = (".json", ".txt", ".md", ".model", ".jinja", ".py", ".ipynb", ".csv", ".log", ".png", ".pdf")


def no_weights(repo: Repo, suffixes: tuple[str, ...]) -> ConvertError:
    if not repo.is_published:
        if part := next(
            (path for pattern in ("*.distcp", "*/*.distcp") for path in _models_first(repo, pattern)), None
        ):
            paths = shlex.join([part, str(repo.folder / "model.pth")])
            return ConvertError(
                f"{repo} holds a distributed checkpoint, which must be joined first. Then convert again:\n"
                f"  python -m torch.distributed.checkpoint.format_utils dcp_to_torch {paths}"
            )
        if any(repo.folder.glob("global_step*/*_states.pt")):
            return ConvertError(f"{repo} holds a ZeRO checkpoint. {JOIN_ZERO}")
        if remedy := name_a_checkpoint(repo):
            return ConvertError(f"{repo} holds no weights itself. {remedy}")
    large = [
        n for n, size in repo.sizes.items() if size > SMALLEST_MODEL_BYTES and not n.endswith(TEXT_SUFFIXES + suffixes)
    ]
    hint = f"\nIf {max(large, key=repo.sizes.__getitem__)} is the model, name that file in source=." if large else ""
    return ConvertError(f"{repo} holds no weights: no {', '.join(suffixes)} file.{hint}")


def name_a_checkpoint(repo: Repo) -> str | None:
    """Advice for a trainer's folder, whose models lie one level down."""
    files = () if repo.is_published else repo.folder.glob("*/*")
    folders = {path.parent.name for path in files if path.suffix in (".safetensors", ".bin", ".pth", ".pt", ".ckpt")}
    by_step = sorted(folders, key=lambda name: ([int(number) for number in re.findall(r"\d+", name)], name))
    return f"Name one of the folders in it: {', '.join(by_step[-8:])}." if folders else None


def _models_first(repo: Repo, pattern: str) -> list[str]:
    folders = {path.parent for path in repo.folder.glob(pattern)}
    return [str(folder) for folder in sorted(folders, key=lambda folder: ("optim" in folder.name, folder))]
