"""Which of a vocabulary's special tokens start, stop and pad a text."""

from convert.text.definition import CLASS_ROLES, END_OF_TEXT
from convert.text.settings import Settings, id_list

USUAL = {
    "bos_token": ("<|begin_of_text|>", "<s>", "<bos>", "[BOS]", "<|startoftext|>", END_OF_TEXT),
    "eos_token": (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<|im_end|>", "<|eot_id|>", "<|eom_id|>"),
    "pad_token": ("<pad>", "[PAD]", "<|pad|>", "<|finetune_right_pad_id|>"),
}


def assign_roles(kind: str, settings: Settings, special: dict[str, int]) -> tuple[dict[str, str], list[int]]:
    """Each role's token, and every id that ends a text."""
    stated = {**CLASS_ROLES.get(kind, {}), **settings.roles}
    roles = {role: text for role, text in stated.items() if text is not None and text in special}
    usual = {role: [text for text in USUAL[role] if text in special] for role in USUAL}
    by_id = {id_: text for text, id_ in special.items()}
    is_bare = roles.keys() <= {"pad_token", "unk_token"}  # A tokenizer.json by itself names no roles.
    if is_bare:
        for role in USUAL.keys() - settings.roles.keys():
            if found := [by_id[id_] for id_ in settings.ids(f"{role}_id") if id_ in by_id] + usual[role]:
                roles[role] = found[0]

    own = [special[roles["eos_token"]]] if "eos_token" in roles else []
    stops = settings.ids("eos_token_id")
    # A config class has default ids, which stay behind when a model is trained with another tokenizer.
    if own and stops == id_list(settings.model_config.get("eos_token_id")) and not by_id.keys() & stops:
        stops = []
    if is_bare and not stops:
        stops = [special[text] for text in usual["eos_token"]]
    return roles, list(dict.fromkeys(stops + own))
