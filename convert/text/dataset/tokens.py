"""Turns an example into the model's tokens, and finds those of them that the assistant wrote."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from convert.errors import ConvertError, first_line
from convert.files.disk import Json
from convert.text.bundle import Bundle, no_tokenizer
from convert.text.chat import sandbox
from convert.text.chat.conversations import ASSISTANT, USER
from convert.text.dataset.examples import Chat, Example, Passage
from convert.text.dataset.files import DataFile, examples
from convert.text.files import NoTokenizer
from convert.text.tokenizer.reader import Tokenizer

MARKER = "Marker0Qz"  # Stands in for an answer, to show where the template writes it.
CHARACTERS_PER_TOKEN = 32  # More than any real text averages.

type Span = tuple[int, int]  # The start and the end of some characters.


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    is_scored: list[bool]  # Whether the prediction of each token is scored. Nothing predicts the first.


def check_usable(file: DataFile, text: Bundle) -> list[str]:
    """Refuse a file if the model has no tokenizer, or no chat template that takes each of its chats.

    Return a "Note" line if the template takes some only by dropping their tool calls.
    """
    if not text.tokenizer:
        raise no_tokenizer(f"{file.setting}= needs a tokenizer", text.passed_over)
    affected = 0
    for example in examples(file):
        if isinstance(example, Chat) and _loses_tool_calls(example, text):
            affected += 1
    if not affected:
        return []
    return [
        f"the chat template has no place for tool calls, so they are dropped from {affected:,} of {file.setting}'s "
        "chats. If the model calls tools, give the template that it was trained with in chat_template="
    ]


def _loses_tool_calls(chat: Chat, text: Bundle) -> bool:
    """Render a chat, and return whether it has tool calls that make no difference to the result."""
    messages = _messages(chat, text)
    whole = _render(chat, messages, text)
    if not any("tool_calls" in message for message in messages):
        return False
    without_calls = [{key: value for key, value in message.items() if key != "tool_calls"} for message in messages]
    return whole == _render_start(chat, without_calls, text)


def tokenised(example: Example, text: Bundle, limit: int | None = None) -> Tokens:
    """Return an example's tokens, or only the first `limit`, which bounds the time and memory for a long one."""
    tokenizer = text.tokenizer
    assert tokenizer
    if isinstance(example, Chat):
        start: list[int] = []  # The template writes any start token itself.
        messages = _messages(example, text)
        whole = _render(example, messages, text)
        spans = _answer_spans(example, messages, whole, text)
    else:
        start, _ = tokenizer.frame()
        whole = _passage_text(example, tokenizer)
        spans = iter([(len(example.prompt or ""), len(whole))])
    if limit:
        whole = whole[: limit * CHARACTERS_PER_TOKEN]

    ids = _encoded(whole, tokenizer)[:limit]
    is_scored = [False] * len(start) + _tokens_in_spans(whole, ids, spans, tokenizer)
    if is_scored:
        is_scored[0] = False
    return Tokens((start + ids)[:limit], is_scored[:limit])


def _tokens_in_spans(whole: str, ids: list[int], spans: Iterable[Span], tokenizer: Tokenizer) -> list[bool]:
    """Return whether each of the text's ids overlaps a span.

    The text before a character is tokenised alone. The ids that it shares with the whole lie before that character.
    """
    is_inside = [False] * len(ids)
    for first_character, end_character in spans:
        first = _shared_length(_encoded(whole[:first_character], tokenizer), ids)
        if first == len(ids):  # The rest was cut off.
            break
        through_end = _encoded(whole[:end_character], tokenizer)
        end = _shared_length(through_end, ids)
        if end < min(len(through_end), len(ids)):  # The span ends inside a token.
            end += 1
        is_inside[first:end] = [True] * (end - first)
    return is_inside


def _passage_text(passage: Passage, tokenizer: Tokenizer) -> str:
    """Return a passage's text. A completion follows its prompt and gets the end token, as in TRL."""
    if passage.prompt is None:
        return passage.text
    end = tokenizer.roles.get("eos_token", "")
    return passage.prompt + passage.text.removesuffix(end) + end


def _messages(chat: Chat, text: Bundle) -> list[Json]:
    """Return the chat's messages, with any Alpaca input joined to the last question.

    With an Alpaca template, the input gets a heading, as in the book. Otherwise it gets a new line, as in LlamaFactory.
    """
    if not chat.input:
        return chat.messages
    *earlier, question, answer = chat.messages
    is_alpaca = "### Instruction:" in (text.chat_template or "")
    separator = "\n\n### Input:\n" if is_alpaca else "\n"
    return [*earlier, question | {"content": question["content"] + separator + chat.input}, answer]


def _render(chat: Chat, messages: list[Json], text: Bundle, add_generation_prompt: bool = False) -> str:
    """Render the messages with the model's chat template, which has already passed the sandbox's limits."""
    assert text.tokenizer
    if not text.chat_template:
        raise ConvertError(
            f"{chat.origin} is a chat, and this model has no chat template.\n"
            "Give the one that it was trained with in chat_template=, or use plain text."
        )
    variables = {**text.tokenizer.roles, "documents": None, **chat.template_variables}
    variables |= {"messages": messages, "tools": chat.tools, "add_generation_prompt": add_generation_prompt}
    try:
        return sandbox.render(text.chat_template, variables)
    except ConvertError as error:
        reason = first_line(error.__cause__ or error)
        raise ConvertError(f"{chat.origin} is refused by the model's chat template: {reason}") from error


def _answer_spans(chat: Chat, messages: list[Json], whole: str, text: Bundle) -> Iterator[Span]:
    """Yield where each answer stands in the whole chat, with its turn's end.

    A chat's start need not render as the start of the whole: templates drop earlier reasoning, or move the system
    message to the last question. So each answer is found by rendering the whole chat with a marker in its place.
    """
    marker = MARKER
    while marker in whole:
        marker += "z"
    stand_in = {"role": ASSISTANT, "content": marker}

    for index, message in enumerate(messages):
        if message["role"] != ASSISTANT:
            continue
        earlier = messages[:index]
        later = messages[index + 1 :]
        if "tool_calls" in message:  # A template may refuse a tool's result without its call.
            later = list(dropwhile(lambda other: other["role"] != USER, later))
        before, found, after = _render(chat, [*earlier, stand_in, *later], text).partition(marker)
        if not found:  # The template drops this answer.
            continue

        start = _shared_length(before, whole)
        prompt = _render_start(chat, earlier, text, add_generation_prompt=True)
        if prompt and whole.startswith(prompt):  # The model writes all that follows, such as an empty <think> block.
            start = min(start, len(prompt))

        end = len(whole) - _shared_end_length(after, whole[start:])
        _, _, closing = _render_start(chat, [*earlier, stand_in], text).partition(marker)
        turn_end = _turn_end(closing, text)
        if whole.startswith(turn_end, end):
            end += len(turn_end)
        if "tool_calls" in message:  # The span so far includes the tools' results, which the model did not write.
            through_call = _render_start(chat, [*earlier, message], text)
            if through_call and whole.startswith(through_call):
                end = min(end, len(through_call))
            end = start + len(_through_first(whole[start:end], _stop_tokens(turn_end, text)))
        yield start, end


def _render_start(chat: Chat, messages: list[Json], text: Bundle, add_generation_prompt: bool = False) -> str:
    """Return the first messages of a chat in the template, or nothing if the template refuses them alone."""
    try:
        return _render(chat, messages, text, add_generation_prompt)
    except ConvertError:
        return ""


def _turn_end(closing: str, text: Bundle) -> str:
    """Return what a template writes after an answer, up to the special token at which the model stops."""
    assert text.tokenizer
    return _through_first(closing, text.tokenizer.special)


def _stop_tokens(turn_end: str, text: Bundle) -> list[str]:
    """Return each text that can end a tool call: the turn's end, and the model's stop tokens."""
    assert text.tokenizer
    return [turn_end, *(token for token, id_ in text.tokenizer.special.items() if id_ in text.stop_ids)]


def _through_first(text: str, tokens: Iterable[str]) -> str:
    """Return the text up to the end of the first of these tokens in it, or else all of it."""
    ends = [text.index(token) + len(token) for token in tokens if token.strip() and token in text]
    return text[: min(ends, default=len(text))]


def _shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """Return the length of the start that the two have in common."""
    for index, (first, second) in enumerate(zip(one, other, strict=False)):
        if first != second:
            return index
    return min(len(one), len(other))


def _shared_end_length(one: str, other: str) -> int:
    """Return the length of the end that the two have in common."""
    return _shared_length(one[::-1], other[::-1])


def _encoded(text: str, tokenizer: Tokenizer) -> list[int]:
    """Return the text's ids, or none if the tokenizer lacks one of its words and has no token for unknown ones."""
    try:
        return tokenizer.encode_bare(text)
    except NoTokenizer:
        return []
