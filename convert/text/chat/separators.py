"""What a chat template writes between messages, found by watching it."""

from collections.abc import Mapping
from itertools import pairwise

from convert.text.chat import conversations
from convert.text.chat.conversations import ASSISTANT, USER, Conversation, Prompts
from convert.text.chat.templates import trial_prompts

START, END = "start", "end"

Separators = dict[tuple[str, str], str]  # The text between a message of one role and the next of another.


def end_of_turn(template: str, roles: Mapping[str, str], special: Mapping[str, int]) -> list[int]:
    """The special token that the template writes after an answer, if it writes one."""
    after = separators_of(trial_prompts(template, roles)).get((ASSISTANT, USER), "").lstrip()
    found = [text for text in special if text.strip() and after.startswith(text)]
    return [special[max(found, key=len)]] if found else []


def separators_of(prompts: Prompts) -> Separators:
    """Where two conversations disagree, the more usual one counts."""
    separators: Separators = {}
    for conversation in conversations.MARKED:
        separators = separators_in(conversation, prompts) | separators
    return separators


def separators_in(conversation: Conversation, prompts: Prompts) -> Separators:
    """Empty unless the template writes each message once, in order."""
    prompt, texts = prompts[conversation] or "", [message["content"] for message in conversation.messages]
    rest, found = prompt, []
    for text in texts:
        if prompt.count(text) != 1 or text not in rest:
            return {}
        separator, rest = rest.split(text)
        found.append(separator)
    return dict(zip(pairwise([START, *conversation.roles, END]), [*found, rest], strict=True))
