"""All of a model that is not its weights or its config: tokenizer, chat templates and generation settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from convert.errors import ConvertError
from convert.files.jsonfile import Json, json_bytes
from convert.sources.repo import Repo
from convert.text import generation
from convert.text.chat import compile_template, load_chat_template
from convert.text.choice import Candidate, choose
from convert.text.export import export
from convert.text.files import GENERATION, SETTINGS, Files
from convert.text.generation import Ids
from convert.text.privacy import has_secret
from convert.text.settings import TOKEN_IDS, id_list
from convert.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]
    token_ids: Json  # For a Hugging Face config.json. None stands against its class's default.
    origin: Repo | None  # The source itself, or another repo narrowed to the files that were read.
    left_out: list[str]
    tokenizer: Tokenizer | None  # As read from the origin's files. None also for a kind that only travels.
    chat_template: str | None  # The default one that ships.
    sampling: Json  # generation_config.json, less the ids.
    stop_ids: list[int]


def bundle(
    own: Repo,
    named: Repo | None,
    stock: Callable[[], Repo] | None,
    *,
    model_config: Json,
    vocab_size: int,
    context_length: int,
    chat_template: str | None,
    newer: Repo | None = None,
) -> Bundle:
    """The generation settings of `newer`, an adapter's folder, take the place of the source's."""
    found, left_out = choose(own, named, stock, model_config, vocab_size)
    if chat_template is not None:
        if found is None:
            raise ConvertError("chat_template= needs a tokenizer, and this model has none. Name one with tokenizer=.")
        compile_template(chat_template)
    is_own = found is not None and found.files.repo is own and not named

    saved = next((repo.json(GENERATION) for repo in (newer, own) if repo and GENERATION in repo.sizes), None)
    stated = {key: id_list((saved or {}).get(key)) or id_list(model_config.get(key)) for key in TOKEN_IDS}
    ids = generation.within_vocabulary(stated, vocab_size)
    settings = generation.sampling_settings(model_config, saved)
    files, origin = {}, None
    if found:
        is_described = is_own and (saved is not None or bool(model_config))
        its_ids = generation.tokenizers_ids(found.tokenizer, found.settings, vocab_size, is_described)
        ids = its_ids if is_own and not newer else generation.joined(its_ids, ids)
        asked, settings = settings, generation.within_context(settings, context_length)
        left_out += [
            f"{key}={asked[key]} (past the context)" for key in asked if asked[key] not in (settings.get(key), None)
        ]
        files = export(found, vocab_size, context_length, chat_template)
        origin = own if is_own else found.files.repo.only(found.files.names.values())

    token_ids = dict.fromkeys(TOKEN_IDS) | generation.as_saved(ids)
    if model_config:  # A classifier reads the last token that is not padding: its config keeps its own word on that.
        pads = id_list(model_config.get("pad_token_id"))
        token_ids["pad_token_id"] = next((id_ for id_ in pads if 0 <= id_ < vocab_size), None)
    tokenizer = found.tokenizer if found else None
    shipped_template = tokenizer.chat_template if tokenizer and chat_template is None else chat_template
    if named and not shipped_template and load_chat_template(own):
        left_out.append("the source's chat template (it goes with its own tokenizer; chat_template= names one)")
    return Bundle(
        files=files | {GENERATION: json_bytes(settings | generation.as_saved(ids))},
        token_ids=token_ids,
        origin=origin,
        left_out=[*left_out, *_stale(stated, ids), *_withheld(own, found)],
        tokenizer=tokenizer,
        chat_template=shipped_template,
        sampling=settings,
        stop_ids=ids["eos_token_id"],
    )


def _stale(stated: Ids, kept: Ids) -> Iterator[str]:
    for key in TOKEN_IDS:
        if lost := [str(id_) for id_ in stated[key] if id_ not in kept[key]]:
            yield f"{key} {', '.join(lost)} (not that token in this vocabulary)"


def _withheld(own: Repo, found: Candidate | None) -> Iterator[str]:
    read = [Files.of(own.only([GENERATION])), *([found.files] if found else [])]
    if any(has_secret(files.read(name)) for files in read for name in files.names if name.endswith(".json")):
        yield "an access token (artifacts get shared)"
    if found and "auto_map" in found.files.json(SETTINGS):
        yield "the tokenizer's own code (auto_map is never followed)"
