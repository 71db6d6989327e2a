"""The closing words of one job, and of a sweep."""

from collections.abc import Iterator, Sequence

from convert.console.text import columns, size_text
from convert.files.jsonfile import Json
from convert.jobs.result import PLANNED, Result


def summary(result: Result) -> str:
    return "\n".join(columns(list(_rows(result))))


def _rows(result: Result) -> Iterator[tuple[str, str]]:
    size = f" ({size_text(result.size)})" if result.size else ""
    yield result.status.capitalize(), f"{result.folder or 'nothing was written'}{size}"
    if result.status == PLANNED:
        return
    if check := result.verification:
        error = f"relative error {check['relative_error']:.1e}, within the tolerance of {check['tolerance']:.0e}"
        yield "Verified", f"{error}; on {check['device']}"
        if compared := check.get("compared"):
            yield "Compared", "; ".join(compared)
        for cause in ("rounding", "approximation"):
            if cost := check.get(cause):
                kept = f"the top token stays for {cost['same_top_token']:.0%} of {check['tokens']} probes"
                yield cause.capitalize(), f"moves logits by up to {cost['logit_error']:.2g}; {kept}"
        if loss := check.get("loss"):
            yield (
                "Loss",
                "{before:.3f} before quantising, {after:.3f} after, on {tokens} tokens of English".format(**loss),
            )
    else:
        yield "Not verified", "verify=false"
    for assumption in result.assumed:
        yield "Assumed", assumption
    for thing in result.left_out:
        yield "Left out", thing
    for note in result.notes:
        yield "Note", note
    if result.no_sample_because:
        yield "No sample", result.no_sample_because
    yield "Seconds", ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in result.seconds.items())


def sweep_table(outcomes: Sequence[Json]) -> str:
    rows = [["Job", "Status", "Size", "Logit error", "Seconds", "Folder or reason"]]
    for outcome in outcomes:
        size, error, seconds = outcome["size"], outcome["logit_error"], outcome["seconds"]
        rows.append(
            [
                outcome["job"],
                outcome["status"],
                "-" if size is None else size_text(size),
                "-" if error is None else f"{error:.1e}",
                "-" if seconds is None else f"{seconds:.1f}",
                (outcome["reason"] or outcome["folder"] or "-").splitlines()[0],
            ]
        )
    return "\n".join(columns(rows))
