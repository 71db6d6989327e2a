"""Every route of `linear` gives the product that torch gives in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from convert.model.kernels import linear

sizes = st.integers(1, 40)


@pytest.mark.parametrize("has_avx512", [False, True])
@given(tokens=sizes, inputs=sizes, outputs=sizes, is_transposed=st.booleans(), is_cut=st.booleans())
def test_any_shape_and_layout(has_avx512, monkeypatch, tokens, inputs, outputs, is_transposed, is_cut):
    monkeypatch.setattr("convert.model.kernels.HAS_AVX512", has_avx512)
    generator = torch.manual_seed(0)
    x = torch.randn(1, tokens, inputs, generator=generator)
    weight = torch.randn(outputs + 1, inputs, generator=generator)
    if is_transposed:
        weight = weight.T.contiguous().T
    if is_cut:
        weight = weight[1:]
    with torch.inference_mode():
        found = linear(x, weight)
    torch.testing.assert_close(found.double(), x.double() @ weight.double().T, atol=1e-4, rtol=0)
