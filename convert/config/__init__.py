"""Settings: their types, how Hydra composes them, and how what people type reaches Hydra."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent

# A wheel carries conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def preset_names() -> list[str]:
    return sorted(path.stem for path in (CONF / "model").glob("*.yaml"))
