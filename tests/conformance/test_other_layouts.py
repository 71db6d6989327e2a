"""The layouts that are no target of their own. A model saved in each must come out of transformers as it went in."""

from pathlib import Path

import pytest
import torch
import transformers

from convert.config.settings import TARGETS
from convert.families import FAMILIES
from tests.conformance.judges import assert_close, converted, text
from tests.support.book import book_class
from tests.support.models import VOCABULARY, hf_config, hf_model, load_hf, logits, randomised, save
from tests.support.torchtitan import save_as_torchtitan

LAYOUTS = [(name, layout) for name, family in FAMILIES.items() for layout in family.layouts if layout not in TARGETS]


def fast(family):
    config = {"vocab_size": VOCABULARY, "context_length": 48, "emb_dim": 24, "n_heads": 2, "n_layers": 2}
    model = randomised(book_class(FAMILIES[family].layouts["fast"])(config | {"drop_rate": 0.0, "qkv_bias": True}))
    torch.save(model.state_dict(), "model.pth")
    return model, load_hf(converted("model.pth", "hf", n_heads=2).folder)


def nanogpt(family):
    """nanoGPT is GPT-2 with the exact GELU, and with Linear in place of Conv1D."""
    model = hf_model(family, activation_function="gelu")
    state = model.state_dict()
    for name in state:
        if ".h." in name and state[name].ndim == 2:
            state[name] = state[name].T.contiguous()
    arguments = {key: getattr(model.config, key) for key in ("n_layer", "n_head", "n_embd", "vocab_size")}
    arguments |= {"block_size": model.config.n_positions, "bias": True, "dropout": 0.0}
    torch.save({"model": state, "model_args": arguments}, "ckpt.pt")
    return model, load_hf(converted("ckpt.pt", "hf").folder)


def torchtitan(family):
    model = hf_model(family)
    folder = save_as_torchtitan(model, Path("step-1"))
    model.config.save_pretrained(folder)
    return model, load_hf(converted(folder, "hf").folder)


def classifier(family):
    auto = transformers.AutoModelForSequenceClassification
    model = randomised(auto.from_config(hf_config(family, num_labels=3)))
    return model, auto.from_pretrained(converted(save(model, Path("source")), "hf").folder)


# Each saves a model in its layout and converts it. It returns the model, and the artifact in transformers.
CONVERTERS = {"fast": fast, "nanogpt": nanogpt, "torchtitan": torchtitan, "hf-classifier": classifier}


@pytest.mark.parametrize(("family", "layout"), LAYOUTS)
def test_it_converts_to_hf(family, layout):
    assert layout in CONVERTERS, f"Add a function that saves a model in the layout {layout} to CONVERTERS."
    model, exported = CONVERTERS[layout](family)
    assert_close(logits(exported, text(40)), logits(model, text(40)))
