"""The tables and the chart of docs/performance.md."""

import datetime
import os
import platform
from importlib.metadata import version
from pathlib import Path

import cpuinfo
import matplotlib.pyplot as plt

from .measure import Figure, Row

_MARKER = "<!-- The benchmark writes everything below this line. -->"
_PACKAGES = (
    "scikit-learn", "numpy", "scipy", "pandas", "numba", "glum", "snapml",
    "scikit-learn-intelex", "river", "vowpalwabbit", "dask", "dask-ml",
)  # fmt: skip


def _time(seconds):
    if seconds is None:
        return ""
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * factor:.3g} {unit}"


def _timed(seconds, gap):
    return _time(seconds) + ("" if gap is None else f" ({max(gap, 0):.0e})".replace("0e+00", "0"))


def line(result):
    """A result as a row of a Markdown table."""
    if isinstance(result, Figure):
        cells = result.job, result.case, result.measured, result.target
    else:
        missed = result.target and result.ratio < result.target
        target = f"{result.target:.2g}x{' **missed**' * bool(missed)}" if result.target else ""
        cells = (
            result.job, result.case, _timed(result.ours, result.our_gap), result.peer,
            _timed(result.theirs, result.their_gap), _time(result.floor),
            f"{result.ratio:.3g}x", target,
        )  # fmt: skip
    return "| " + " | ".join(cells) + " |"


def _table(header, results):
    return "\n".join(
        ["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *map(line, results)]
    )


def _chart(rows, path):
    figure, ax = plt.subplots(figsize=(9, 1 + 0.2 * len(rows)), layout="constrained")
    places = range(len(rows))
    colours = ["tab:blue" if row.ratio >= row.target else "tab:orange" for row in rows]
    ax.barh(places, [row.ratio - 1 for row in rows], left=1, color=colours)
    ax.plot([row.target for row in rows], places, "k|", label="target (orange bars miss it)")
    ax.set_yticks(places, [f"{row.job}: {row.case}" for row in rows], fontsize=7)
    ax.set(xscale="log", xlabel="Times as fast as the peer", ylim=(len(rows) - 0.4, -0.6))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.legend(loc="lower right", fontsize=8)
    figure.savefig(path, dpi=100)


def write(results, page: Path):
    """Replace the generated part of a page, and its chart."""
    rows = [result for result in results if isinstance(result, Row)]
    figures = [result for result in results if isinstance(result, Figure)]
    _chart([row for row in rows if row.target], page.with_suffix(".png"))
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    parts = [
        page.read_text(encoding="utf-8").partition(_MARKER)[0] + _MARKER,
        "## Speed",
        f"Measured on {datetime.date.today()}: {cpuinfo.get_cpu_info()['brand_raw']}, "
        f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}, "
        f"{versions}.",
        f"![Each job's speed relative to its fastest peer]({page.stem}.png)",
        _table(
            [
                "Job",
                "Case",
                "Ours (gap)",
                "Fastest peer",
                "Peer (gap)",
                "`X @ w`",
                "Ratio",
                "Target",
            ],
            rows,
        ),
        "## Accuracy, memory and growth",
        _table(["Job", "Case", "Measured", "Target"], figures),
    ]
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
