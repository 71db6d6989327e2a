"""Tell the family and the layout from the config and the tensors' names, or say why this is no model of ours."""

import re
from dataclasses import dataclass, field

from torch import Tensor

from convert.checkpoint import bare_names
from convert.errors import ConvertError
from convert.families import FAMILIES
from convert.families.family import Family, layer_count
from convert.files.jsonfile import Json
from convert.mapping.table import Table, as_pattern, load_table

RESAVE = "Convert the model that it was made from."
CLASSIFIER = f"a classifier head, so it generates no text. {RESAVE}"
REFUSED_SETTINGS = {
    "quantization_config": f"its weights are quantised. {RESAVE}",
    "auto_map": "it needs custom code, which is never run and may compute anything. Use transformers for it.",
}
REFUSED_TENSORS = {
    r"\.lora[._]": "unmerged LoRA weights. Add each low-rank product into its layer's weight and save again.",
    r"\.(qweight|qzeros|SCB|weight_scale|absmax|_packed_params)\b": f"quantised weights. {RESAVE}",
    r"^(score|classifier|qa_outputs)\.|^out_head\.bias$": CLASSIFIER,
    r"\.experts\.|\.ff\.gate\.weight$": "a mixture of experts. Only dense models convert.",
}


@dataclass(frozen=True)
class Blueprint:
    family: Family
    table: Table
    tensors: dict[str, Tensor]  # The source's, under bare names.
    config: Json  # The book's.
    hf_config: Json | None  # The source's own, if it has Hugging Face's layout.
    approximated: Json = field(default_factory=dict)
    among_strangers: bool = False  # The config.json beside the weights, and so all else there, is another model's.


def recognise(saved: Json, tensors: dict[str, Tensor], n_heads: int | None, approximate: bool) -> Blueprint:
    """With no tensors, the config alone is judged."""
    for key, reason in REFUSED_SETTINGS.items():
        if saved.get(key):
            raise ConvertError(f"The config has {key}: {reason}")
    if saved.get("is_causal") is False:
        raise ConvertError("The config has is_causal=false, and the book's classes have only causal attention.")
    family, table, is_hf = _best_match(saved, tensors)
    tensors = bare_names(tensors, table.body)
    if not is_hf:
        _refuse_tensors(tensors)
        _refuse_narrow_head(tensors, table)
        own = saved if _describes(saved, tensors, table) else {}
        config = family.from_book(tensors, own, n_heads)
        blueprint = Blueprint(family, table, tensors, config, None, among_strangers=own != saved)
    else:
        hf = family.complete(saved, tensors, n_heads)
        blueprint = Blueprint(family, table, tensors, family.from_hf(hf), hf, family.nearest(hf))
        _refuse_tensors(tensors)
        if blueprint.approximated and not approximate:
            changes = "; ".join(f"{key} is {hf[key]}, not {new}" for key, new in blueprint.approximated.items())
            raise ConvertError(
                f"The book's {family.book_class} can only approximate this model: {changes}.\n"
                "Pass approximate=true to convert it anyway and have the error measured."
            )
    if n_heads not in (None, blueprint.config["n_heads"]):
        raise ConvertError(
            f"n_heads={n_heads} contradicts the config.json beside the weights, which says "
            f"{blueprint.config['n_heads']}. Drop n_heads=, or correct that file."
        )
    return blueprint


def _best_match(saved: Json, tensors: dict[str, Tensor]) -> tuple[Family, Table, bool]:
    """The family and layout whose table knows the most names. For Hugging Face's, model_type has the last word."""
    tables = {name: load_table(name) for name in FAMILIES}
    scores = {}
    for name, table in tables.items():
        patterns = {as_pattern(tensor) for tensor in bare_names(tensors, table.body)}
        scores[name, True] = len(patterns & {as_pattern(rule.source) for rule in table.rules})
        spellings = [*(native for rule in table.rules for native in rule.native), *(v.source for v in table.variants)]
        scores[name, False] = len(patterns & set(map(as_pattern, spellings)))
    name, is_hf = max(scores, key=scores.__getitem__)
    if is_hf and "model_type" in saved:
        name = str(saved["model_type"])
        if name not in FAMILIES:
            kind = "a mixture of experts" if "moe" in name or "mixtral" in name else "another architecture"
            raise ConvertError(f"The config's model_type={name} is {kind}. These convert: {', '.join(FAMILIES)}.")
    elif tensors and not scores[name, is_hf]:
        _refuse_tensors(tensors)
        raise ConvertError(
            f"Tensors such as {', '.join(list(tensors)[:3])} belong to another architecture. "
            f"These convert: {', '.join(FAMILIES)}."
        )
    return FAMILIES[name], tables[name], is_hf


def _describes(saved: Json, tensors: dict[str, Tensor], table: Table) -> bool:
    widths = [tensors[name].shape[-1:] for name in (table.embedding, table.head) if name in tensors]
    return (saved.get("emb_dim"),) in widths and saved.get("n_layers") == layer_count(tensors)


def _refuse_tensors(tensors: dict[str, Tensor]) -> None:
    for pattern, reason in REFUSED_TENSORS.items():
        if found := next((name for name in tensors if re.search(pattern, name)), None):
            raise ConvertError(f"{found} shows that this checkpoint has {reason}")


def _refuse_narrow_head(tensors: dict[str, Tensor], table: Table) -> None:
    head, embedding = tensors.get(table.head), tensors.get(table.embedding)
    if head is not None and embedding is not None and head.numel() < embedding.numel() // 2:
        raise ConvertError(f"{table.head} {tuple(head.shape)} shows that this checkpoint has {CLASSIFIER}")
