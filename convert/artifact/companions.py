"""The small files beside the weights."""

from convert.artifact.card import model_card
from convert.config.settings import Settings
from convert.files.jsonfile import json_bytes
from convert.plan import Plan
from convert.sources.repo import Repo
from convert.sources.source import CARD, CONFIG
from convert.stages.transform import dtype_name
from convert.text.bundle import Bundle


def companions(plan: Plan, source: Repo, text: Bundle, settings: Settings) -> dict[str, bytes]:
    return {
        CONFIG: json_bytes(plan.config | (text.token_ids if settings.target == "hf" else {})),
        CARD: model_card(source, plan.blueprint.family, settings, dtype_name(plan.dtype)),
        **text.files,
    }
