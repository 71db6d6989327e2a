"""A wrong default would cancel on both sides of verification, so each is held to transformers' own."""

import pytest
import transformers

from convert.families.registry import FAMILIES


@pytest.mark.parametrize("name", FAMILIES)
def test_each_default_is_transformers(name):
    defaults = FAMILIES[name].layouts["hf"].defaults
    stated = {key: value for key, value in defaults.items() if value is not None or key != "head_dim"}
    silent, spelled_out = (transformers.AutoConfig.for_model(name, **keys).to_dict() for keys in ({}, stated))
    assert spelled_out == silent
