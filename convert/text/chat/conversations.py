"""The conversations that a chat template is tried on."""

from typing import NamedTuple

SYSTEM = "system"
USER = "user"
ASSISTANT = "assistant"


class Conversation(NamedTuple):
    """A made-up chat. Each message has its own text, so that it can be found in the rendered prompt."""

    roles: tuple[str, ...]
    form: str = "Marker{}Qz"  # The text of each message, with {} for its number.
    thinks: bool | None = None
    has_tools: bool = False  # Whether the template is given tool definitions.
    has_reasoning: bool = False  # Whether each tool call comes with the reasoning that led to it.

    @property
    def thinking_variables(self) -> dict[str, bool]:
        return {} if self.thinks is None else {"enable_thinking": self.thinks}

    @property
    def contents(self) -> list[str]:
        return [self.form.format(index) for index in range(len(self.roles))]

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": role, "content": content} for role, content in zip(self.roles, self.contents, strict=True)]


type Prompts = dict[Conversation, str | None]  # None where the template refuses the conversation.

USUAL = {
    "a single message": (USER,),
    "a system message": (SYSTEM, USER),
    "several turns": (USER, ASSISTANT, USER, ASSISTANT, USER),
    "several turns after a system message": (SYSTEM, USER, ASSISTANT, USER, ASSISTANT, USER),
}
# What Ollama sends once it has cut a long history, or after /set system. Many templates refuse these.
UNUSUAL = ((ASSISTANT, USER), (SYSTEM, ASSISTANT, USER), (USER, ASSISTANT, SYSTEM, USER), (USER, USER))

# Their messages are markers, which show what a template writes between messages.
MARKED = [Conversation(roles) for roles in (*USUAL.values(), *UNUSUAL)]
# Their messages hold characters that a template might escape.
AWKWARD = {name: Conversation(roles, 'Is "<é>"\nword {}?') for name, roles in USUAL.items()}
PLAIN = Conversation((USER, ASSISTANT, USER), "Word {}")
SPACED = PLAIN._replace(form=" Word {}\n")
REASONED = PLAIN._replace(form="<think>Hm.</think>Word {}")
THINKING_ON = [conversation._replace(thinks=True) for conversation in MARKED]
THINKING_OFF = [conversation._replace(thinks=False) for conversation in MARKED]
SHOWN = Conversation((USER,), "{{prompt}}")  # The model card shows its prompt.
TRIALS = [*MARKED, *AWKWARD.values(), PLAIN, SPACED, REASONED, *THINKING_ON, *THINKING_OFF, SHOWN]
