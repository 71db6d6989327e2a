"""Builds generation_config.json. Native artifacts get one too, since the book's config has no such settings."""

from convert.files.disk import Json
from convert.text.privacy import shareable
from convert.text.tokenizer.config import TOKEN_IDS, TokenizerConfig
from convert.text.tokenizer.reader import Tokenizer

# transformers' defaults. Older versions keep these settings in config.json, and some write out every default.
DEFAULTS: Json = {
    "do_sample": False,
    "early_stopping": False,
    "remove_invalid_values": False,
    "renormalize_logits": False,
    "temperature": 1,
    "top_p": 1,
    "typical_p": 1,
    "repetition_penalty": 1,
    "length_penalty": 1,
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "diversity_penalty": 0,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "max_new_tokens": None,
    "min_new_tokens": None,
    "min_p": None,
    "penalty_alpha": None,
    "exponential_decay_length_penalty": None,
    "bad_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "stop_strings": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "max_length": 20,
    "top_k": 50,
}
SHORT_CONTEXT = 512  # Unless told otherwise, a pipeline adds 256 tokens to its prompt, whatever the context.

type Ids = dict[str, list[int]]


def stated_settings(model_config: Json, saved: Json | None) -> Json:
    """Return the source's settings. As in transformers, config.json counts only without a generation_config.json."""
    if saved is not None:
        return saved
    stated = {key: value for key, value in model_config.items() if key in DEFAULTS and value is not None}
    return {key: value for key, value in stated.items() if value != DEFAULTS[key]}


def sampling_settings(model_config: Json, saved: Json | None) -> Json:
    """Return the source's settings without the token ids and without what is private."""
    settings = shareable(stated_settings(model_config, saved))
    return {key: value for key, value in settings.items() if key not in TOKEN_IDS}


def within_context(settings: Json, context_length: int) -> Json:
    """Return the settings with lengths that keep generation inside the context."""
    max_new_tokens = settings.get("max_new_tokens")
    if isinstance(max_new_tokens, int):
        if max_new_tokens < context_length:
            return settings
        others = {key: value for key, value in settings.items() if key != "max_new_tokens"}
        return others | {"max_length": context_length}
    max_length = settings.get("max_length")
    if isinstance(max_length, int):
        return settings | {"max_length": min(max_length, context_length)}
    if context_length <= SHORT_CONTEXT:
        return settings | {"max_length": context_length}
    return settings


def ids_of_tokenizer(
    tokenizer: Tokenizer | None, settings: TokenizerConfig, vocab_size: int, has_own_config: bool
) -> Ids:
    """Return the tokenizer's bos, eos and pad ids. With `has_own_config`, a config without a pad id gets none."""
    ids = {key: settings.ids(key) for key in TOKEN_IDS}
    if tokenizer:
        by_role = {role: tokenizer.special[text] for role, text in tokenizer.roles.items()}
        ids["eos_token_id"] = tokenizer.stop_ids
        if "bos_token" in by_role:
            ids["bos_token_id"] = [by_role["bos_token"]]
        pad = by_role.pop("pad_token", None)
        is_only_for_padding = pad not in (*by_role.values(), *tokenizer.stop_ids)
        needs_pad = ids["pad_token_id"] or (is_only_for_padding and not has_own_config)
        if pad is not None and needs_pad:
            ids["pad_token_id"] = [*ids["pad_token_id"], pad]
    return within_vocabulary(ids, vocab_size)


def within_vocabulary(ids: Ids, vocab_size: int) -> Ids:
    """Return the ids that have a row in the embedding: every eos id, and at most one bos id and one pad id."""
    valid = {key: [id_ for id_ in ids[key] if 0 <= id_ < vocab_size] for key in TOKEN_IDS}
    valid["bos_token_id"] = valid["bos_token_id"][:1]
    valid["pad_token_id"] = valid["pad_token_id"][:1]
    return valid


def merge_ids(tokenizer_ids: Ids, model_ids: Ids, same_vocabulary: bool) -> Ids:
    """Combine the model's ids with those of a tokenizer from elsewhere.

    The model's ids are dropped if the vocabularies differ and the two have stop ids, but none in common.
    """
    tokenizer_stops = tokenizer_ids["eos_token_id"]
    model_stops = model_ids["eos_token_id"]
    stops_disagree = tokenizer_stops and model_stops and set(tokenizer_stops).isdisjoint(model_stops)
    if stops_disagree and not same_vocabulary:
        return tokenizer_ids
    return {
        "bos_token_id": tokenizer_ids["bos_token_id"] or model_ids["bos_token_id"],
        "eos_token_id": list(dict.fromkeys(model_stops + tokenizer_stops)),
        "pad_token_id": model_ids["pad_token_id"] or tokenizer_ids["pad_token_id"],
    }


def as_saved(ids: Ids) -> Json:
    """Return the ids as transformers saves them: one id as a number, several as a list, and none not at all."""
    return {key: found[0] if len(found) == 1 else found for key, found in ids.items() if found}
