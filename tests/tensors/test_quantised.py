"""Our quantisers and their decoders, judged by the gguf package."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from convert.tensors import lazy
from convert.tensors.quantised.encodings import QUANTISED, SEARCHED_Q4_0, SEARCHED_Q5_0, times_16_bit
from convert.tensors.quantised.search import in_lanes
from tests.support.commands import ROOT

ENCODINGS = QUANTISED | {"searched q5_0": SEARCHED_Q5_0, "searched q4_0": SEARCHED_Q4_0}
ROWS = {
    "bell": lambda random: random.standard_normal(512),
    "heavy tails": lambda random: random.standard_cauchy(512),
    "zeros": lambda _: np.zeros(512),
    "constant": lambda random: np.full(512, random.standard_normal()),
    "two values": lambda random: random.choice(random.standard_normal(2), 512),
    "both signs of one value": lambda random: random.choice([-1.0, 1.0], 512),
    "few values": lambda random: random.integers(-3, 9, 512) ** 3 / 9,
    "far from zero": lambda random: random.standard_normal(512) + random.choice([-30, 30]),
    "sparse": lambda random: random.standard_normal(512) * (random.random(512) < 0.03),
    "outliers": lambda random: random.standard_normal(512) * np.where(random.random(512) < 0.01, 1e3, 1e-3),
    "groups of all sizes": lambda random: random.standard_normal(512) * 10 ** random.uniform(-4, 0, 32).repeat(16),
}


def every_kind_of_row(seed, size=1.0):
    random = np.random.default_rng(seed)
    return torch.tensor(np.stack([row(random) for row in ROWS.values()]) * size).float().clamp(-1e4, 1e4)


def kind(encoding):
    return gguf.GGMLQuantizationType[encoding.name.upper()]


@pytest.mark.parametrize("name", ENCODINGS)
@given(seed=st.integers(0, 2**32), size=st.sampled_from([1e-38, 1e-7, 1e-4, 0.02, 1, 30]), has_gains=st.booleans())
def test_the_gguf_package_decodes_what_we_decode_and_it_is_within_the_bound(name, seed, size, has_gains):
    rows, gains = every_kind_of_row(seed, size), lazy.stored(every_kind_of_row(seed)[seed % len(ROWS)])
    encoding = replace(ENCODINGS[name], gains=gains if has_gains else None)
    encoded = encoding.encode(rows)
    decoded = torch.from_numpy(gguf.dequantize(encoded.numpy(), kind(encoding)))
    assert encoding.decode(encoded).equal(decoded)
    assert encoding.is_finite(rows, encoded)
    assert encoding.is_near(rows, decoded)
    assert encoding.encode(rows[4:5]).equal(encoded[4:5])  # Wherever a block of work begins.


@pytest.mark.parametrize("name", ["q8_0", "q5_0", "q4_0"])
@given(seed=st.integers(0, 2**32), dtype=st.sampled_from([torch.float32, torch.bfloat16]))
def test_plain_rounding_gives_the_gguf_packages_bytes(name, seed, dtype):
    rows = every_kind_of_row(seed).to(dtype)
    assert np.array_equal(ENCODINGS[name].encode(rows), gguf.quantize(rows.float().numpy(), kind(ENCODINGS[name])))


@given(tiles=st.integers(1, 3), width=st.integers(1, 70))
def test_rows_of_any_width_are_laid_out_in_lanes(tiles, width):
    rows = np.arange(16 * tiles * width, dtype=np.float32).reshape(-1, width)
    assert np.array_equal(in_lanes(rows), rows.reshape(tiles, 16, width).swapaxes(1, 2))


@given(height=st.integers(1, 70), blocks=st.integers(1, 3), first=st.integers(0, 9), is_16_bit=st.booleans())
def test_some_columns_of_a_transposed_matrix_give_the_bytes_of_their_copy(height, blocks, first, is_16_bit):
    stored = torch.randn(32 * blocks, 80, generator=torch.manual_seed(0))
    if is_16_bit:
        stored = stored.bfloat16()
    rows = stored.T[first : first + height]
    assert ENCODINGS["q8_0"].encode(rows).equal(ENCODINGS["q8_0"].encode(rows.contiguous()))


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_product_from_the_bytes(name):
    encoding, x = ENCODINGS[name], torch.randn(3, 512, generator=torch.manual_seed(0))
    encoded = encoding.encode(torch.randn(7, 512))
    torch.testing.assert_close(encoding.times(x, encoded), x @ encoding.decode(encoded).T, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_reads_every_16_bit_value_exactly(dtype):
    values = torch.arange(2**16).to(torch.uint16).view(dtype)
    rows = values.nan_to_num(0, 0, 0).view(-1, 64)
    assert torch.equal(times_16_bit(torch.eye(64), rows), rows.float().T)


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("row", [name for name in ROWS if name != "zeros"])
def test_a_lost_row_is_past_the_bound(name, row):
    values = every_kind_of_row(0)[list(ROWS).index(row)]
    assert not ENCODINGS[name].is_near(values, torch.zeros(512))
    assert not ENCODINGS[name].is_near(values, torch.full([512], torch.nan))


@pytest.mark.parametrize(("name", "llama_cpps"), [("q4_k", 0.00512), ("q5_k", 0.00131), ("q6_k", 0.000316)])
def test_the_search_errs_less_than_llama_quantizes(name, llama_cpps):
    values = torch.randn(64, 1024, generator=torch.manual_seed(0))
    assert (ENCODINGS[name].rounded(values) - values).square().mean() < 0.98 * llama_cpps


def digest():
    encoded = (encoding.encode(every_kind_of_row(0, 0.02)).numpy().tobytes() for encoding in ENCODINGS.values())
    return hashlib.sha256(b"".join(encoded)).hexdigest()


def test_a_cpu_without_wide_vectors_or_fma_gives_the_same_bytes():
    program = "from tests.tensors.test_quantised import digest; print(digest())"
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert subprocess.check_output([sys.executable, "-c", program], env=plain, cwd=ROOT, text=True).strip() == digest()
