"""A chat template as a table of separators, which a Go template can follow."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from convert.text.chat.conversations import ASSISTANT, USER, Conversation, Prompts
from convert.text.chat.separators import END, Step, steps_of, texts_around
from convert.text.chat.tool_trials import CALL, TOOL
from convert.text.gguf.go_tools import Part, Tools

JOINER = "\n\n"  # What Ollama puts between two messages of one role.


class Situation(NamedTuple):
    """What a separator may depend on, besides the roles on its two sides."""

    has_tools: bool
    is_in_last_turn: bool  # The next message is the user's last, or comes after it.
    is_thinking_off: bool  # Thinking is switched off.
    has_reasoning: bool  # The next message brings the reasoning that led to its tool call.


type Variants = dict[Situation, str]


@dataclass
class Turns:
    """The separator for each pair of roles in each situation, and the formats of the messages about tools."""

    tools: Tools | None = None
    result: Part | None = None
    separators: dict[Step, Variants] = field(default_factory=dict)

    def learn(self, conversations: Iterable[Conversation], prompts: Prompts) -> None:
        """Add the separators of these conversations. Where two disagree, the earlier one counts."""
        for conversation in filter(self._has_formats_for, conversations):
            texts = texts_around(self._contents(conversation), prompts[conversation] or "")
            for step, situation, text in zip(steps_of(conversation), _situations(conversation), texts, strict=False):
                self.separators.setdefault(step, {}).setdefault(situation, text)

        # Where the user may not interrupt a round of tool calls, an empty message completes the round.
        for previous, empty in ((TOOL, ASSISTANT), (CALL, TOOL)):
            if (previous, empty) in self.separators and (empty, USER) in self.separators:
                after = self.separators[empty, USER]
                bridged = {each: self.separator((previous, empty), each) + text for each, text in after.items()}
                self.separators.setdefault((previous, USER), bridged)

    def separator(self, step: Step, situation: Situation) -> str:
        """Return the step's separator from the tried situation that matches best, comparing the fields in order."""
        variants = self.separators[step]
        nearest = max(variants, key=lambda tried: [a == b for a, b in zip(tried, situation, strict=True)])
        return variants[nearest]

    def prompt(self, conversation: Conversation) -> str:
        """Return the prompt that the table gives for a conversation, or an empty one if it lacks a separator."""
        steps = steps_of(conversation)
        if not all(step in self.separators for step in steps):
            return ""
        contents = [*self._contents(conversation), ""]
        parts = zip(steps, _situations(conversation), contents, strict=True)
        return "".join(self.separator(step, situation) + content for step, situation, content in parts)

    def _has_formats_for(self, conversation: Conversation) -> bool:
        if self.tools is None and (conversation.has_tools or CALL in conversation.roles):
            return False
        return self.result is not None or TOOL not in conversation.roles

    def _contents(self, conversation: Conversation) -> list[str]:
        """Return the text that stands for each message in the conversation's prompt."""
        texts = {}
        if self.tools:
            texts[CALL] = self.tools.call.text
        if self.result:
            texts[TOOL] = self.result.text
        return [texts.get(role, text) for role, text in zip(conversation.roles, conversation.contents, strict=True)]


def _situations(conversation: Conversation) -> list[Situation]:
    """Return the situation at each of the conversation's steps."""
    roles = [*conversation.roles, END]
    situations = []
    for index, role in enumerate(roles):
        is_calling = role == CALL or roles[index : index + 2] == [ASSISTANT, CALL]
        situation = Situation(
            has_tools=conversation.has_tools,
            is_in_last_turn=USER not in roles[index + 1 :],
            is_thinking_off=conversation.thinks is False,
            has_reasoning=conversation.has_reasoning and is_calling,
        )
        situations.append(situation)
    return situations
