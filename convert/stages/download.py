"""Fetch the files that the conversion reads, and no others. Whatever can be refused before that is."""

from pathlib import Path

from convert.artifact.manifest import MANIFEST
from convert.artifact.recipe import Recipe
from convert.console.progress import Progress
from convert.files.disk import require_space
from convert.sources.source import CARD
from convert.stages.gather import gather
from convert.stages.plan import Plan


def download(recipe: Recipe, plan: Plan | None, progress: Progress) -> None:
    repo = recipe.source.repo
    if size := download_size(recipe):
        needs = [(check_destination(recipe, plan), plan.size)] if plan else []
        require_space([(repo.folder, size), *needs])
        if plan:
            plan.fitted.target.metadata(gather(recipe, plan))  # For the refusals that only the small files can give.
        with progress.stage("download", size) as advance:
            for name in recipe.source_files():
                repo.fetch(name, advance)
        recipe.digests.begin(repo.folder, recipe.source_files())


def download_size(recipe: Recipe) -> int:
    repo = recipe.source.repo
    return sum(repo.sizes[name] for name in repo.absent(recipe.source_files()))


def check_destination(recipe: Recipe, plan: Plan) -> Path:
    """Where the artifact would go, unless it would replace something of the user's."""
    destination = recipe.destination(plan.fitted.encoding.name)
    names = [*plan.shards, *plan.index(), *plan.fitted.target.usual_files, CARD, MANIFEST]
    destination.guard(names, recipe.settings.force, recipe.digests)
    return destination.path
