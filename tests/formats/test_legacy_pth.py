"""PyTorch's format from before version 1.6. torch.save writes the files, and the tensors that went in are the judge."""

import argparse
import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from convert.errors import ConvertError
from convert.formats.pth import STORAGES
from convert.formats.registry import read_weights

PATH = Path("old.bin")


def written(saved, **options):
    torch.save(saved, PATH, _use_new_zipfile_serialization=False, **options)
    return PATH


@pytest.mark.parametrize("protocol", [2, 4])
def test_every_dtype_and_view_is_read_in_place(protocol):
    whole = torch.arange(24.0).view(4, 6)
    with_attribute = torch.ones(2)
    with_attribute.note = "kept by a trainer"
    state = {f"{name}.weight": whole.to(dtype) for dtype, name in STORAGES.items()}
    state |= {"part.weight": whole[1:, 2:].T, "empty.weight": torch.zeros(0, 3), "noted.weight": with_attribute}
    state |= {"parameter.weight": torch.nn.Parameter(whole + 1), "tied.weight": whole}
    tensors = read_weights(written(state, pickle_protocol=protocol)).tensors
    assert tensors["tied.weight"] is tensors["FloatStorage.weight"]
    torch.testing.assert_close({name: tensor.whole() for name, tensor in tensors.items()}, state, atol=0, rtol=0)


def test_a_trainers_plain_data_is_passed_over():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    extras = [argparse.Namespace(lr=1), np.float32(2), np.arange(3), Path("a"), {1}, Counter("ab"), b"x", 1j]
    extras += [torch.device("cpu"), torch.float16, torch.Size([2]), range(3), torch.get_rng_state()]
    saved = {"model": model.state_dict(), "optimizer": torch.optim.Adam(model.parameters()).state_dict(), "x": extras}
    assert read_weights(written(saved)).tensors["0.weight"].whole().equal(model[0].weight)


def test_no_code_runs():
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    for path in (written({"a.weight": MakesFolder()}), Path("bare.bin")):
        Path("bare.bin").write_bytes(pickle.dumps(MakesFolder(), protocol=2))
        with pytest.raises(ConvertError, match=r"needs code to load \(\w+\.mkdir\)"):
            read_weights(path)
    assert not Path("made").exists()


def test_a_file_that_is_cut_anywhere_is_refused():
    content = written({"a.weight": torch.ones(2, 2), "b.weight": torch.ones(3)}).read_bytes()
    for length in range(1, len(content)):
        path = Path(f"{length}.bin")
        path.write_bytes(content[:length])
        with pytest.raises(ConvertError, match="cannot be read as a PyTorch file"):
            read_weights(path)


def test_a_tensor_that_stands_for_its_negation_is_refused():
    with pytest.raises(ConvertError, match="neg"):
        read_weights(written({"a.weight": torch._neg_view(torch.ones(2, 2))}))
