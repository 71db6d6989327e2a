"""A Jinja chat template as one of Ollama's Go templates, found by watching what it writes between messages."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from convert.errors import ConvertError
from convert.text.chat import compile_template, render_messages
from convert.text.tokenizer import Tokenizer

RAW = "{{ .Prompt }}"
START, SYSTEM, USER, ASSISTANT, END = "start", "system", "user", "assistant", "end"
CHECKED = {
    "a single message": [USER],
    "a system message": [SYSTEM, USER],
    "several turns": [USER, ASSISTANT, USER, ASSISTANT, USER],
    "several turns after a system message": [SYSTEM, USER, ASSISTANT, USER, ASSISTANT, USER],
}
# What Ollama sends once it has cut a long history, or after /set system. Many templates refuse these.
UNUSUAL = [[ASSISTANT, USER], [SYSTEM, ASSISTANT, USER], [USER, ASSISTANT, SYSTEM, USER], [USER, USER]]

Messages = list[dict[str, str]]
Render = Callable[[Messages], str | None]
Joints = dict[tuple[str, str], str]  # The text between a message of one role and the next of another.


def go_template(template: str, tokenizer: Tokenizer) -> tuple[str, list[str]]:
    """The template, and where Ollama's prompts will differ from the Jinja template's."""
    start = tokenizer.decode(tokenizer.frame()[0])  # Ollama puts it before every prompt by itself.

    def render(messages: Messages) -> str | None:
        try:
            return render_messages(compile_template(template), messages, tokenizer.roles)
        except ConvertError:
            return None

    joints: Joints = {}
    for roles in (*CHECKED.values(), *UNUSUAL):
        joints = _joints(roles, render) | joints
    if not _joints([USER], render):
        return RAW, ["the chat template cannot be expressed, so Ollama completes the raw prompt"]
    notes = list(_differences(joints, render))
    if "strftime_now" in template:
        notes.append("the date in the chat template stays that of the conversion")
    if not joints[START, USER].startswith(start):
        notes.append(f"Ollama starts a chat with {start}, and the chat template does not")
    return _spelled({step: text.removeprefix(start * (step[0] == START)) for step, text in joints.items()}), notes


def _messages(roles: list[str], form: str) -> Messages:
    return [{"role": role, "content": form.format(index)} for index, role in enumerate(roles)]


def _joints(roles: list[str], render: Render) -> Joints:
    """Empty unless the template writes each message once, in order."""
    messages = _messages(roles, "Marker{}Qz")
    rest, found = render(messages) or "", []
    for message in messages:
        if rest.count(message["content"]) != 1:
            return {}
        joint, rest = rest.split(message["content"])
        found.append(joint)
    if any(message["content"] in joint for message in messages for joint in (*found, rest)):
        return {}
    return dict(zip(pairwise([START, *roles, END]), [*found, rest], strict=True))


def _differences(joints: Joints, render: Render) -> Iterator[str]:
    def agrees(messages: Messages) -> bool:
        return _prompt(joints, messages) == render(messages)

    unlike = [name for name, roles in CHECKED.items() if not agrees(_messages(roles, 'Is "<é>"\nword {}?'))]
    if unlike:
        yield f"Ollama's prompt differs from the chat template's for {', '.join(unlike)}"
    elif not agrees(_messages([USER, ASSISTANT, USER], " Word {}\n")):
        yield "the chat template trims messages, and Ollama does not"
    elif not agrees(_messages([USER, ASSISTANT, USER], "<think>Hm.</think>Word {}")):
        yield "the chat template drops earlier reasoning, and Ollama does not"


def _prompt(joints: Joints, messages: Messages) -> str:
    """What the Go template writes."""
    last, prompt = START, ""
    for message in messages:
        if (step := (last, message["role"])) in joints:
            last, prompt = message["role"], prompt + joints[step] + message["content"]
    return prompt + joints.get((last, END), "")


def _spelled(joints: Joints) -> str:
    branches = [
        f'if eq $step "{last} {role}" }}}}{{{{ {_literal(text)} }}}}{{{{ .Content }}}}{{{{ $last = .Role }}}}'
        for (last, role), text in joints.items()
        if role != END
    ]
    lines = [
        f'{{{{- $last := "{START}" }}}}',
        '{{- range .Messages }}{{ $step := print $last " " .Role }}',
        "{{- " + "\n{{- else ".join(branches),
        "{{- end }}{{ end }}",
        f'{{{{- if eq $last "{USER}" }}}}{{{{ {_literal(joints[USER, END])} }}}}{{{{ end }}}}',
    ]
    return "\n".join(lines)


def _literal(text: str) -> str:
    """A Go string, in ASCII on one line: a Modelfile has no escapes of its own, and drops what is not printable."""
    escapes = {"\n": r"\n", "\\": r"\\", '"': r"\x22"}
    return '"' + "".join(escapes.get(c, c if " " <= c <= "~" else rf"\U{ord(c):08x}") for c in text) + '"'
