"""The artifact's README.md, which is also its Hub model card, and the licence file that it links."""

import re

import yaml

from convert.artifact.manifest import COSTS, cost_text
from convert.artifact.plan import Plan
from convert.files.disk import Json
from convert.sources.licence import CARD, licence_files
from convert.text.chat.conversations import SHOWN
from convert.text.chat.templates import trial_prompts


def card_files(plan: Plan, library: str, audience: str, language: str, lines: list[str]) -> dict[str, bytes]:
    spec, (base_model, licence) = plan.model.spec, plan.lineage
    metadata = {
        **licence,
        **({"base_model": base_model} if base_model else {}),
        "library_name": library,
        "pipeline_tag": "text-classification" if spec.labels else "text-generation",
        **({"inference": False} if spec.labels and spec.pad_to != 0 else {}),  # The Hub's widget would not pad.
        "tags": [plan.source.family.name, "llms-from-scratch"],
    }
    origin = f", from {_escaped(base_model)}" if base_model else ""
    parts = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        f"# {_escaped(plan.name)}",
        f"A {plan.source.family.name} model{origin}, in {plan.dtype}, for {audience}.\n"
        "`manifest.json` records its source, its hashes and the result of verification.",
        "To load it, from this folder:",
        _fenced("\n".join(lines), language),
        *_prompt_format(plan),
    ]
    card = ("\n\n".join(parts) + "\n").encode(errors="replace")
    return {name: plan.repo.fetch(name).read_bytes() for name in licence_files(plan.repo)} | {CARD: card}


def _prompt_format(plan: Plan) -> list[str]:
    spec, text = plan.model.spec, plan.text
    if spec.labels:
        length = f"{spec.pad_to} tokens" if spec.pad_to else "the length used in training, which is not recorded"
        padded = (
            f"Pad each text on the right to {length}. **Without that, as in a plain `pipeline`, it answers wrongly.**"
        )
        return ["## Input", "Do not pad the texts, or pass their attention mask." if spec.pad_to == 0 else padded]
    if not (text.chat_template and text.tokenizer):
        return ["## Prompt format", "It has no chat template, and continues plain text."]
    prompt = trial_prompts(text.chat_template, text.tokenizer.roles)[SHOWN]
    return ["## Prompt format", _fenced(prompt, "text") if prompt else "As its chat template writes it."]


def _escaped(text: str) -> str:
    return re.sub(r"([!-,:-@\[-`{-~])", r"\\\1", " ".join(text.split()))


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def verification_section(check: Json | None) -> str:
    """Only figures that every machine gives alike, so that one recipe gives one card."""
    if not check:
        return "\n## Verification\n\nNone was run.\n"
    lines = [f"Compared with the source: {'; '.join(check['compared'])}."]
    lines += [f"{cause.capitalize()}: {cost_text(check[cause])}." for cause in COSTS if cause in check]
    return "\n## Verification\n\n" + "\n\n".join(lines) + "\n"
