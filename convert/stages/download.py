"""Fetch the files that the conversion reads, and no others. Whatever can be refused before that is."""

from convert.artifact.recipe import Recipe
from convert.console.progress import Progress
from convert.files.disk import require_space
from convert.stages.emit import check_output
from convert.stages.gather import gather
from convert.stages.plan import Plan


def download(recipe: Recipe, plan: Plan | None, progress: Progress) -> None:
    repo = recipe.source.repo
    if size := download_size(recipe):
        require_space([(repo.folder, size)])
        if plan:
            check_output(recipe, plan, gather(recipe, plan), recipe.destination(plan.fitted.encoding.name), size)
        with progress.stage("download", size) as advance:
            for name in recipe.source_files():
                repo.fetch(name, advance)
        recipe.digests.begin(repo.folder, recipe.source_files())


def download_size(recipe: Recipe) -> int:
    repo = recipe.source.repo
    return sum(repo.sizes[name] for name in repo.absent(recipe.source_files()))
