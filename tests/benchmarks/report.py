"""Results as Markdown and as a chart."""

import os
import platform
from importlib.metadata import version

from tests.benchmarks.timing import OURS

HEADER = "| Case | anyretry | Against | Lead | Also |\n|---|--:|--:|--:|---|"


def row(result):
    def figure(name):
        value = result.figures[name]
        return f"{value:,.0f} {result.unit}"

    others = sorted(result.figures.keys() - {OURS, result.best_peer}, key=result.figures.get)
    cells = [
        result.case,
        figure(OURS),
        f"{result.best_peer} {figure(result.best_peer)}",
        f"{result.lead:.2f}x" if result.lead < 10 else f"{result.lead:.0f}x",
        ", ".join(f"{name} {result.figures[name]:,.0f}" for name in others),
    ]
    return f"| {' | '.join(cells)} |"


def machine():
    packages = (
        "wrapt anyio nopanic tenacity stamina python-backoff pyresilience opnieuw reretry "
        "google-api-core pybreaker interlock-cb circuitbreaker limits redis "
        "httpx requests httpx-retries botocore"
    )
    versions = ", ".join(f"{name} {version(name)}" for name in packages.split())
    return (
        f"Measured with {platform.python_implementation()} {platform.python_version()} on "
        f"{platform.system()}, {platform.machine()}, {os.cpu_count()} cores, with {versions}.\n"
    )


def draw(results, cases, path):
    import matplotlib.pyplot as plt

    chosen = [result for result in results if result.case in cases]
    figure, axes = plt.subplots(
        len(chosen) // 2,
        2,
        figsize=(10, 7.5),
        layout="constrained",
        height_ratios=[len(result.figures) + 1 for result in chosen[::2]],
    )
    for plot, result in zip(axes.flat, chosen, strict=True):
        names = sorted(result.figures, key=result.figures.get, reverse=True)
        values = [result.figures[name] for name in names]
        colours = [{OURS: "#0b6bcb", "hand-written": "#222"}.get(name, "#aab") for name in names]
        bars = plot.barh(names, values, color=colours)
        plot.bar_label(bars, [f"{value:,.0f}" for value in values], padding=3)
        plot.set_title(cases[result.case], loc="left")
        plot.set(xlim=(0, max(values) * 1.22), xticks=[])
        plot.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Nanoseconds added to a call. Shorter is better.")
    figure.savefig(path, dpi=110, metadata={"Software": None})
