"""The one forward pass. Verification, the sample, the KL and convert.load all run it, each with its own `Weights`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from convert.model.architecture import Architecture, Layer
from convert.model.state import Cache, Pass
from convert.model.weights import Weights


def forward(
    spec: Architecture,
    weights: Weights,
    ids: Tensor,
    cache: Cache | None = None,
    only_last: bool = False,
    dropout: float = 0,
) -> Tensor:
    """Return the logits (batch, token, vocabulary) of token ids (batch, token) that follow the cached ones."""
    text = ids
    if cache is not None and cache.ids is not None:
        text = torch.cat([cache.ids, ids], dim=1)
    unseen = ids
    if cache is not None:
        if text.shape[1] > cache.capacity:
            raise ValueError(f"The cache holds {cache.capacity} tokens, and this call would make {text.shape[1]}.")
        if any(cache.length <= switch < text.shape[1] for switch in spec.rope_switches):
            cache.layers.clear()  # The earlier tokens get other frequencies now, so they are run again.
            unseen = text

    run = Pass(weights, spec.norm, torch.arange(text.shape[1], device="cpu"), cache, dropout)
    x = embed(spec, unseen, run)
    for number, layer in enumerate(spec.layers):
        x = run_layer(layer, number, x, run)
    if cache is not None:
        cache.ids = text
    wanted = 1 if only_last else ids.shape[1]
    return head(spec, run.normalise(x[:, -wanted:], "final_norm"), weights)


def embed(spec: Architecture, ids: Tensor, run: Pass) -> Tensor:
    """Return the residual stream before the first layer."""
    x = run.weights.embed(ids, "embedding")
    if spec.embedding_scale != 1:
        x = x * spec.embedding_scale
    if spec.has_learned_positions:
        x = x + run.weights.embed(run.positions[-ids.shape[1] :], "positions")
    if spec.layer_inputs:
        run.layer_inputs = spec.layer_inputs.embed(ids, x, run)
    return _dropped_out(x, run)


def run_layer(layer: Layer, number: int, x: Tensor, run: Pass) -> Tensor:
    """Return the residual stream after this layer."""
    inputs = run.normalise(x, "mixer_norm", number) if layer.has_input_norms else x
    y = layer.mixer.forward(inputs, number, run)
    if layer.has_output_norms:
        y = run.normalise(y, "mixer_output_norm", number)
    x = x + _dropped_out(y, run)

    if not layer.is_parallel:
        inputs = run.normalise(x, "mlp_norm", number) if layer.has_input_norms else x
    y = layer.mlp.forward(inputs, number, run)
    if layer.has_output_norms:
        y = run.normalise(y, "mlp_output_norm", number)
    x = x + _dropped_out(y, run)

    if layer.layer_inputs:
        x = x + layer.layer_inputs.forward(x, number, run)
    if layer.has_output_scale:
        x = x * run.weights.values("output_scale", number)
    return x


def head(spec: Architecture, x: Tensor, weights: Weights) -> Tensor:
    """Return the logits of the final norm's output."""
    logits = weights.linear(x, "head")
    if spec.logit_scale != 1:
        logits = logits * spec.logit_scale
    if spec.logit_cap:
        logits = (logits / spec.logit_cap).tanh_()  # In two steps, so that only two copies are held at once.
        logits = logits * spec.logit_cap
    return logits


def _dropped_out(x: Tensor, run: Pass) -> Tensor:
    return F.dropout(x, run.dropout) if run.dropout else x
