from matplotlib.figure import Figure

COLOURS = ("#8cb4f5", "#1f6feb", "#9aa4b1", "#57606a")


def draw(results, path):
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
