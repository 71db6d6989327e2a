"""Write the manifest, and put the artifact in its place."""

from importlib.metadata import version

from convert.artifact.destination import Destination
from convert.artifact.manifest import MANIFEST, Manifest
from convert.artifact.recipe import Recipe
from convert.files.jsonfile import Json
from convert.sources.repo import Repo
from convert.stages.emit import Written
from convert.stages.gather import assumptions, left_out
from convert.stages.plan import Plan
from convert.targets.target import Contents
from convert.text.files import tokenizer_files
from convert.version import __version__

LIBRARIES = ("torch", "safetensors", "huggingface_hub", "tiktoken", "tokenizers", "hydra-core")


def describe(recipe: Recipe, plan: Plan, contents: Contents, written: Written) -> Manifest:
    """Without a verification or a sample yet."""
    source = _provenance(recipe, recipe.source.repo, recipe.source_files()) | {"dtype": plan.fitted.exact.name}
    if contents.spec.hf_dropout:  # The book's config has no place for it, and an export needs it back.
        source["dropout"] = contents.spec.hf_dropout
    origin, adapter = contents.text.origin, recipe.adapter
    is_borrowed = origin is not None and origin is not contents.source
    return Manifest(
        family=plan.source.family.name,
        source=source,
        tokenizer=_provenance(recipe, origin, tokenizer_files(origin)) if origin and is_borrowed else None,
        recipe=recipe.record([plan.source.layout.table, plan.fitted.layout.table], plan.fitted.encoding.name),
        adapter=_provenance(recipe, adapter.repo, recipe.adapter_files()) if adapter else None,
        files=written.files,
        libraries={"checkpoint-convert": __version__} | {name: version(name) for name in LIBRARIES},
        left_out=left_out(plan, contents),
        assumed=list(assumptions(recipe, plan, contents)),
        notes=([f"the LoRA adapter in {adapter.repo.name} is merged"] if adapter else [])
        + plan.notes()
        + list(plan.fitted.model.notes)
        + written.notes,
    )


def publish(recipe: Recipe, manifest: Manifest, written: Written, destination: Destination) -> None:
    (written.folder / MANIFEST).write_bytes(manifest.to_bytes())
    # Meanwhile, the user may have saved over the source, or into the destination.
    recipe.check_inputs()
    recipe.guard(destination, written.files)
    written.unmap()
    destination.publish()


def _provenance(recipe: Recipe, repo: Repo, names: list[str]) -> Json:
    absent = repo.absent(names)
    files = recipe.digests.of(repo.folder, [name for name in names if name not in absent])
    repo.check(names, recipe.digests)
    return {"name": repo.name, **repo.identity(lambda: names, recipe.digests), "files": files}
