"""The conversations that a chat template is tried on."""

from typing import NamedTuple

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"


class Conversation(NamedTuple):
    roles: tuple[str, ...]
    form: str = "Marker{}Qz"  # Each message's text, around its number.
    thinks: bool | None = None

    @property
    def switch(self) -> dict[str, bool]:
        return {} if self.thinks is None else {"enable_thinking": self.thinks}

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": role, "content": self.form.format(index)} for index, role in enumerate(self.roles)]


Prompts = dict[Conversation, str | None]  # None where the template refuses the conversation.

USUAL = {
    "a single message": (USER,),
    "a system message": (SYSTEM, USER),
    "several turns": (USER, ASSISTANT, USER, ASSISTANT, USER),
    "several turns after a system message": (SYSTEM, USER, ASSISTANT, USER, ASSISTANT, USER),
}
# What Ollama sends once it has cut a long history, or after /set system. Many templates refuse these.
UNUSUAL = ((ASSISTANT, USER), (SYSTEM, ASSISTANT, USER), (USER, ASSISTANT, SYSTEM, USER), (USER, USER))

MARKED = [Conversation(roles) for roles in (*USUAL.values(), *UNUSUAL)]
AWKWARD = {name: Conversation(roles, 'Is "<é>"\nword {}?') for name, roles in USUAL.items()}
PLAIN = Conversation((USER, ASSISTANT, USER), "Word {}")
SPACED = PLAIN._replace(form=" Word {}\n")
REASONED = PLAIN._replace(form="<think>Hm.</think>Word {}")
THINKING_ON, THINKING_OFF = (Conversation((USER,), thinks=thinks) for thinks in (True, False))
SHOWN = Conversation((USER,), "{{prompt}}")
TRIALS = [*MARKED, *AWKWARD.values(), PLAIN, SPACED, REASONED, THINKING_ON, THINKING_OFF, SHOWN]
