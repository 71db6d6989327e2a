"""The artifact's README.md, which is also its Hub model card, and the licence file that it links."""

import re

import yaml

from convert.artifact.manifest import COSTS, cost_text
from convert.artifact.plan import Plan
from convert.files.disk import Json
from convert.sources.hub import HubRepo
from convert.sources.licence import CARD, licence_files, read_licence


def card_files(plan: Plan, library: str, audience: str, language: str, lines: list[str]) -> dict[str, bytes]:
    repo, licence = plan.repo, plan.settings.license
    metadata = {
        **({"license": licence} if licence else read_licence(repo)),
        **({"base_model": repo.repo_id} if isinstance(repo, HubRepo) else {}),
        "library_name": library,
        "pipeline_tag": "text-classification" if plan.model.spec.labels else "text-generation",
        "tags": [plan.source.family.name, "llms-from-scratch"],
    }
    title = re.sub(r"([!-,/:-@\[-`{-~])", r"\\\1", " ".join(repo.name.split()))
    code = "\n".join(lines)
    card = (
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n# {title}\n\n"
        f"Weights in {plan.dtype} for {audience}.\n"
        "`manifest.json` records their source, their hashes and the result of verification.\n\n"
        f"To load them, from this folder:\n\n```{language}\n{code}\n```\n"
    )
    return {name: repo.fetch(name).read_bytes() for name in licence_files(repo)} | {CARD: card.encode(errors="replace")}


def verification_section(check: Json | None) -> str:
    """Only figures that every machine gives alike, so that one recipe gives one card."""
    if not check:
        return "\n## Verification\n\nNone was run.\n"
    lines = [f"Compared with the source: {'; '.join(check['compared'])}."]
    lines += [f"{cause.capitalize()}: {cost_text(check[cause])}." for cause in COSTS if cause in check]
    return "\n## Verification\n\n" + "\n\n".join(lines) + "\n"
