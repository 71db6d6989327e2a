"""Settings: their types, where their files are found, how Hydra composes them, and how what people type reaches it."""
