"""A Jinja chat template as one of Ollama's Go templates, found by watching what it writes between messages."""

from collections.abc import Iterator
from itertools import pairwise

from convert.text.chat import conversations
from convert.text.chat.conversations import ASSISTANT, USER, Conversation, Prompts
from convert.text.chat.templates import trial_prompts
from convert.text.tokenizer.reader import Tokenizer

RAW = "{{ .Prompt }}"
START, END = "start", "end"

Separators = dict[tuple[str, str], str]  # The text between a message of one role and the next of another.


def go_template(template: str, tokenizer: Tokenizer) -> tuple[str, list[str]]:
    """The template, and where Ollama's prompts will differ from the Jinja template's."""
    prompts = trial_prompts(template, tokenizer.roles)
    if not _separators_in(Conversation((USER,)), prompts):
        return RAW, ["the chat template cannot be expressed, so Ollama completes the raw prompt"]
    separators = _separators(prompts)
    notes = list(_differences(separators, prompts))
    if "strftime_now" in template:
        notes.append("the date in the chat template stays that of the conversion")
    start = tokenizer.decode(tokenizer.frame()[0])  # Ollama puts it before every prompt by itself.
    if not separators[START, USER].startswith(start):
        notes.append(f"Ollama starts a chat with {start}, and the chat template does not")
    openings = {step: text.removeprefix(start) for step, text in separators.items() if step[0] == START}
    return _spelled(separators | openings), notes


def end_of_turn(template: str, tokenizer: Tokenizer) -> list[int]:
    """The special token that the template writes after an answer, if it writes one."""
    after = _separators(trial_prompts(template, tokenizer.roles)).get((ASSISTANT, USER), "").lstrip()
    found = [text for text in tokenizer.special if text.strip() and after.startswith(text)]
    return [tokenizer.special[max(found, key=len)]] if found else []


def _separators(prompts: Prompts) -> Separators:
    """Where two conversations disagree, the more usual one counts."""
    separators: Separators = {}
    for conversation in conversations.MARKED:
        separators = _separators_in(conversation, prompts) | separators
    return separators


def _separators_in(conversation: Conversation, prompts: Prompts) -> Separators:
    """Empty unless the template writes each message once, in order."""
    prompt, texts = prompts[conversation] or "", [message["content"] for message in conversation.messages]
    rest, found = prompt, []
    for text in texts:
        if prompt.count(text) != 1 or text not in rest:
            return {}
        separator, rest = rest.split(text)
        found.append(separator)
    return dict(zip(pairwise([START, *conversation.roles, END]), [*found, rest], strict=True))


def _differences(separators: Separators, prompts: Prompts) -> Iterator[str]:
    def agrees(conversation: Conversation) -> bool:
        return _prompt(separators, conversation) == prompts[conversation]

    def keeps_messages(conversation: Conversation) -> bool:
        prompt = prompts[conversation]
        return prompt is None or all(message["content"] in prompt for message in conversation.messages)

    if unlike := [name for name, conversation in conversations.AWKWARD.items() if not agrees(conversation)]:
        yield f"Ollama's prompt differs from the chat template's for {', '.join(unlike)}"
    for changed, what in (
        (conversations.SPACED, "trims messages"),
        (conversations.REASONED, "drops earlier reasoning"),
    ):
        holds = agrees if agrees(conversations.PLAIN) else keeps_messages
        if holds(conversations.PLAIN) and not holds(changed):
            yield f"the chat template {what}, and Ollama does not"


def _prompt(separators: Separators, conversation: Conversation) -> str:
    """What the Go template writes."""
    last, prompt = START, ""
    for message in conversation.messages:
        if (step := (last, message["role"])) in separators:
            last, prompt = message["role"], prompt + separators[step] + message["content"]
    return prompt + separators.get((last, END), "")


def _spelled(separators: Separators) -> str:
    branches = [
        f'if eq $step "{last} {role}" }}}}{{{{ {_literal(text)} }}}}{{{{ .Content }}}}{{{{ $last = .Role }}}}'
        for (last, role), text in separators.items()
        if role != END
    ]
    lines = [
        f'{{{{- $last := "{START}" }}}}',
        '{{- range .Messages }}{{ $step := print $last " " .Role }}',
        "{{- " + "\n{{- else ".join(branches),
        "{{- end }}{{ end }}",
        f'{{{{- if eq $last "{USER}" }}}}{{{{ {_literal(separators[USER, END])} }}}}{{{{ end }}}}',
    ]
    return "\n".join(lines)


def _literal(text: str) -> str:
    """A Go string, in ASCII on one line: a Modelfile has no escapes of its own, and drops what is not printable."""
    escapes = {"\n": r"\n", "\\": r"\\", '"': r"\x22"}
    return '"' + "".join(escapes.get(c, c if " " <= c <= "~" else rf"\U{ord(c):08x}") for c in text) + '"'
