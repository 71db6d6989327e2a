"""Where the model runs."""

import torch

from convert.console.text import say
from convert.errors import ConvertError, first_line

CPU = torch.device("cpu")


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return CPU
    present = accelerators()
    if name == "auto":
        for candidate in sorted(present, key=lambda card: card != _current_card()):
            if not (fault := _fault(candidate)):
                return torch.device(candidate)
            say(f"Passing over {candidate}, which cannot run: {fault}")
        return CPU
    wanted = {"cuda": _current_card(), "mps:0": "mps"}.get(name, name)
    if wanted not in present:
        raise ConvertError(
            f"device={name} is not available to torch {torch.__version__} on this machine, "
            f"which has: {', '.join([*present, 'cpu'])}.\nChoose one of those, or install a torch build for the device."
        )
    if fault := _fault(wanted):
        raise ConvertError(
            f"device={name} cannot run with torch {torch.__version__}: {fault}\n"
            "Update the driver, install a torch build that supports the card, or use device=cpu."
        )
    return torch.device(wanted)


def accelerators() -> list[str]:
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [*cards, "mps"] if torch.backends.mps.is_available() else cards


def _current_card() -> str:
    """Choosing a card starts CUDA, so until then it is the first. Asking would start it too, and that can fail."""
    return f"cuda:{torch.cuda.current_device() if torch.cuda.is_initialized() else 0}"


def _fault(name: str) -> str | None:
    """torch counts a card whose driver is too old, and one that it has no kernels for."""
    try:
        ones = torch.ones(8, 8, device=name)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return first_line(error)
    return None
