"""The artifact: its name, its manifest, the files beside its weights, and how its folder is replaced safely."""
