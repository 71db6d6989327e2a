"""Where the model runs."""

import torch

from convert.errors import ConvertError


def choose_device(name: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise ConvertError(
            f"device={name} is not available to torch {torch.__version__} on this machine, "
            f"which has: {', '.join(present)}.\nChoose one of those, or install a torch build for the device."
        )
    return torch.device(wanted)
