"""The search path for presets, tables and experiments: the user's folders, then ours."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from convert.files import paths

_PACKAGE = Path(__file__).resolve().parent.parent

# A wheel carries conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if paths.is_dir(_PACKAGE / "conf") else _PACKAGE.parent / "conf"
PRIMARY = "config"  # The default of --config-name: conf/config.yaml.
SCHEMA = "convert_settings"  # The name by which conf/config.yaml includes the settings' types.

_USER_FOLDERS: ContextVar[tuple[Path, ...]] = ContextVar("user_folders", default=())


@contextmanager
def searching(folders: Sequence[Path]) -> Iterator[None]:
    """Put the user's folders on the search path inside a `with` block."""
    token = _USER_FOLDERS.set(tuple(folders))
    try:
        yield
    finally:
        _USER_FOLDERS.reset(token)


def user_folders() -> tuple[Path, ...]:
    return _USER_FOLDERS.get()


def user_groups() -> set[str]:
    """Return the names of the config groups that the user's folders add to ours."""
    groups = {path.parent.name for folder in user_folders() for path in folder.glob("*/*.yaml")}
    return groups - {"model", "experiment", "mapping", "hydra"}


def option_names(group: str) -> list[str]:
    """Return the names of a config group's files in every folder of the search path."""
    names: set[str] = set()
    for folder in (*user_folders(), CONF):
        if paths.is_dir(folder / group):  # The group is typed by the user, and glob raises on a null character.
            names.update(path.stem for path in (folder / group).glob("*.yaml"))
    return sorted(names)


def preset_names() -> list[str]:
    return option_names("model")
