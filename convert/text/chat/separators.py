"""Finds the text that a chat template writes between messages, from the prompts that it renders."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from convert.text.chat import conversations
from convert.text.chat.conversations import ASSISTANT, USER, Conversation, Prompts
from convert.text.chat.templates import trial_prompts

# These stand in for a role before the first message and after the last.
START = "start"
END = "end"

type Step = tuple[str, str]  # The roles of a message and of the next one.
type Separators = dict[Step, str]


def end_of_turn(template: str, roles: Mapping[str, str], special: Mapping[str, int]) -> list[int]:
    """Return the id of the special token that the template writes after an answer, as a list of one or none."""
    separators = separators_of(trial_prompts(template, roles))
    after_answer = separators.get((ASSISTANT, USER), "").lstrip()
    matches = [token for token in special if token.strip() and after_answer.startswith(token)]
    if not matches:
        return []
    return [special[max(matches, key=len)]]


def separators_of(prompts: Prompts, marked: Sequence[Conversation] = conversations.MARKED) -> Separators:
    """Return the separators of the marked conversations. Where two disagree, the more usual one counts."""
    separators: Separators = {}
    for conversation in marked:
        separators = separators_in(conversation, prompts) | separators
    return separators


def separators_in(conversation: Conversation, prompts: Prompts) -> Separators:
    """Return one conversation's separators, or none unless the template writes each message once and in order."""
    texts = texts_around(conversation.contents, prompts[conversation] or "")
    return dict(zip(steps_of(conversation), texts, strict=False))


def steps_of(conversation: Conversation) -> list[Step]:
    return list(pairwise([START, *conversation.roles, END]))


def texts_around(contents: list[str], prompt: str) -> list[str]:
    """Return the texts before, between and after the contents, or none unless the prompt has just those, in order."""
    rest = prompt
    texts = []
    for content in contents:
        if prompt.count(content) != contents.count(content) or content not in rest:
            return []
        text, rest = rest.split(content, 1)
        texts.append(text)
    return [*texts, rest]
