"""Settings: their types, where their files are found, how Hydra composes them, and how what people type reaches it."""

from convert.config.search import CONF, preset_names

__all__ = ["CONF", "preset_names"]
