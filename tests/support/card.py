"""The CUDA card of the tests: the real one if there is one, and otherwise a pretended one."""

from contextlib import nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
PROPERTIES = {Tensor.device.__get__: CARD, Tensor.is_cpu.__get__: False, Tensor.is_cuda.__get__: True}
ONLY_FOR_THE_CPU = (Tensor.numpy, Tensor.to_mkldnn)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_on_card(tensor):
    return not tensor.is_mkldnn and getattr(tensor.untyped_storage(), "on_card", False)


class RealCard(nullcontext):
    def __init__(self):
        super().__init__()
        self._allocations_before = self._allocations()

    @property
    def operations(self):
        return self._allocations() - self._allocations_before

    def _allocations(self):
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


class PretendedCard(TorchFunctionMode):
    """It computes on the CPU, and refuses what CUDA or MPS would. It tells nothing of real kernels.

    A tensor is on the card if its storage is marked so. Only the thread that entered the mode can put one there.
    """

    def __init__(self):
        super().__init__()
        self.operations = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function in PROPERTIES and is_on_card(arguments[0]):
            return PROPERTIES[function]
        if function is Tensor.cpu:
            return arguments[0].clone()
        if function is Tensor.to:
            return self._move(*arguments, **options)
        if options.get("device") is not None:
            is_wanted = torch.device(options["device"]).type == "cuda"
            result = function(*arguments, **options | ({"device": "cpu"} if is_wanted else {}))
            return self._place(result) if is_wanted else result
        if not any(map(is_on_card, tensors_in(arguments, options))):
            return function(*arguments, **options)
        self._check(function, arguments, options)
        result = function(*arguments, **options)
        return result if function is Tensor.copy_ else self._place(result)

    def _move(self, tensor, *arguments, **options):
        device, dtype, _, _ = torch._C._nn._parse_to(*arguments, **options)
        is_wanted = device.type == "cuda" if device else is_on_card(tensor)
        result = tensor.to("cpu" if is_wanted else device, dtype, copy=is_wanted != is_on_card(tensor))
        return self._place(result) if is_wanted else result

    def _check(self, function, arguments, options):
        if function in ONLY_FOR_THE_CPU or options.get("generator"):
            raise RuntimeError(f"{function} is for the CPU.")
        operands = tensors_in(arguments, options)
        if function in (Tensor.__getitem__, Tensor.__setitem__) and is_on_card(arguments[0]):
            # Indices may come from the CPU, and so may values that are copied into a slice.
            operands = tensors_in(arguments[2:]) if tensors_in(arguments[1]) else []
        if function is not Tensor.copy_ and any(tensor.ndim and not is_on_card(tensor) for tensor in operands):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {function}.")

    def _place(self, result):
        for tensor in tensors_in(result):
            if tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
            tensor.untyped_storage().on_card = True
            self.operations += 1
        return result
