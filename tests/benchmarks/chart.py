"""The two charts of the docs."""

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

COLOURS = ("#8cb4f5", "#1f6feb", "#9aa4b1", "#57606a")
MAKERS = {
    "convert": {"color": "#1f6feb", "linestyle": "--"},
    "convert, calibrated": {"color": "#1f6feb", "linestyle": "-"},
    "llama.cpp": {"color": "#9a6700", "linestyle": "--"},
    "llama.cpp, imatrix": {"color": "#9a6700", "linestyle": "-"},
}


def draw_default_run(results, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, field, title in zip(panels, ("seconds", "mib"), ("Seconds", "Peak anonymous memory, MiB"), strict=True):
        for index, (program, colour) in enumerate(zip(next(iter(results.values())), COLOURS, strict=True)):
            values = [getattr(programs[program], field) for programs in results.values()]
            bars = axes.barh([5 * row + index for row in range(len(results))], values, color=colour, label=program)
            axes.bar_label(bars, fmt="{:,.1f}" if field == "seconds" else "{:,.0f}", padding=3)
        axes.set(title=title, xticks=[], yticks=[5 * row + 1.5 for row in range(len(results))], yticklabels=results)
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def draw_quality(judged, path):
    """Draw KL against file size, with a panel for each model and a line for each maker."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, len(judged))
    for axes, (model, results) in zip(panels, judged.items(), strict=True):
        for maker, style in MAKERS.items():
            own = [result for result in results if result.maker == maker]
            sizes = [result.megabytes for result in own]
            axes.plot(sizes, [result.kl for result in own], marker="o", label=maker, **style)
        for result in results:
            if result.maker == "llama.cpp":
                axes.annotate(result.dtype, (result.megabytes, result.kl), xytext=(4, 5), textcoords="offset points")
        axes.set(title=model, xlabel="File size, MB", yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.12, y=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("KL divergence (lower is better)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)
