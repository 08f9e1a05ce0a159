"""The chart: one panel for each measure in which the systems can be compared."""

import matplotlib
from matplotlib.figure import Figure

from .targets import largest

STYLES = {
    "stock": ("stock HTCondor", "#8c8c8c"),
    "cgroup_kill": ("bare cgroup.kill", "#8c8c8c"),
    "tether": ("condor-tether", "#0072b2"),
    "tether_without_hooks": ("… without hooks", "#56b4e9"),
    "empty_hooks": ("stock, empty hooks", "#c4c4c4"),
    "slurm": ("Slurm", "#e69f00"),
}


def _panels(figures):
    """Each one's title, its spread by system, and the factor to its unit."""
    if "cases" in figures:
        cases = figures["cases"].values()
        for fate, title in (("leaked", "Processes leaked"), ("wrongly_ended", "Processes wrongly ended")):
            totals = {
                name: {"median": sum(case[name][fate] for case in cases)} for name in ("stock", "tether", "slurm")
            }
            yield f"{title} in {len(cases)} cases", totals, 1
    if "login" in figures:
        yield "A job's ssh login (ms)", figures["login"]["job"], 1000
    if "ending" in figures:
        yield "From a job's end to its last rank's (ms)", figures["ending"], 1000
    if "throughput" in figures:
        yield "Empty jobs a second (more is better)", figures["throughput"]["jobs_a_second"], 1
    if "kill" in figures:
        size, at = largest(figures["kill"])
        yield f"Ending {int(size):,} processes (ms)", at["seconds"], 1000


def _bars(axes, title, spreads, factor):
    names = [name for name in STYLES if name in spreads]
    for row, name in enumerate(names):
        median = spreads[name]["median"] * factor
        low, high = (spreads[name].get(quartile, median / factor) * factor for quartile in ("p25", "p75"))
        axes.barh(row, median, height=0.65, color=STYLES[name][1])
        axes.hlines(row, low, high, color="black", linewidth=1)
        label = f"{median:,.0f}" if median >= 100 else f"{median:.3g}"
        axes.annotate(label, (high, row), xytext=(4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), [STYLES[name][0] for name in names])
    axes.set(xticks=[], ylim=(max(len(names), 3) - 0.5, -0.5), xlim=(0, 1.15 * max(axes.get_xlim()[1], 1)))
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)


def draw(figures_by_version, path):
    panels = [
        (f"{title}, on {version}", *rest)
        for version, figures in figures_by_version.items()
        for title, *rest in _panels(figures)
    ]
    if not panels:
        return
    rows = (len(panels) + 1) // 2
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 9}):
        figure = Figure(figsize=(9.5, 1.35 * rows + 0.3), layout="constrained")
        for number, panel in enumerate(panels, 1):
            _bars(figure.add_subplot(rows, 2, number), *panel)
        figure.supxlabel(
            "Bars are medians, and lines span the quartiles.",
            fontsize=8,
            color="#555555",
        )
        figure.savefig(path, metadata={"Date": None})
