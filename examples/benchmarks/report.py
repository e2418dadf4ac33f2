"""The tables and the chart of docs/performance.md."""

import contextlib
import datetime
import json
import os
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import cpuinfo
import matplotlib.pyplot as plt

from .measure import Figure, HeldOut, Row

_MARKER = "<!-- The benchmark writes everything below this line. -->"
# By job: the date and the setting of its last run, and its lines of each table.
_RESULTS = Path(__file__).with_name("results.json")
_PACKAGES = (
    "scikit-learn numpy scipy pandas numba glum snapml scikit-learn-intelex river vowpalwabbit "
    "dask dask-ml skglm celer adelie"
)
_SECTIONS = {Row: "Speed", HeldOut: "Held-out loss", Figure: "Accuracy, memory and growth"}
_RACE = ["Job", "Case", "Ours (gap)", "Fastest peer", "Peer (gap)", "`X @ w`", "Ratio", "Target"]
_FIGURE = ["Job", "Case", "Measured", "Target"]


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


def _setting():
    parts = [
        cpuinfo.get_cpu_info()["brand_raw"],
        f"{os.cpu_count()} cores",
        platform.system(),
        f"Python {platform.python_version()}",
    ]
    for name in _PACKAGES.split():
        with contextlib.suppress(PackageNotFoundError):
            parts.append(f"{name} {version(name)}")
    return ", ".join(parts)


def save(job, results, jobs):
    """Replace one job's saved results. Returns those of all `jobs`, in their order."""
    saved = json.loads(_RESULTS.read_text(encoding="utf-8"))
    saved[job] = {"date": str(datetime.date.today()), "setting": _setting()}
    for result in results:
        saved[job].setdefault(_SECTIONS[type(result)], []).append(line(result))
    saved = {name: saved[name] for name in jobs if name in saved}
    _RESULTS.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return saved


def _table(header, lines):
    return "\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines])


def _chart(lines, path):
    rows = [dict(zip(_RACE, text[2:-2].split(" | "), strict=True)) for text in lines]
    rows = [row for row in rows if row["Target"]]
    ratios, targets = (
        [float(row[name].partition("x")[0]) for row in rows] for name in ("Ratio", "Target")
    )
    figure, ax = plt.subplots(figsize=(9, 1 + 0.2 * len(rows)), layout="constrained")
    places = range(len(rows))
    colours = ["tab:orange" if "missed" in row["Target"] else "tab:blue" for row in rows]
    ax.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.plot(targets, places, "k|", label="target (orange bars miss it)")
    ax.set_yticks(places, [f"{row['Job']}: {row['Case']}" for row in rows], fontsize=7)
    ax.set(xscale="log", xlabel="Times as fast as the peer", ylim=(len(rows) - 0.4, -0.6))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.legend(loc="lower right", fontsize=8)
    figure.savefig(path, dpi=100)
    plt.close(figure)


def _runs(saved):
    """When and where each job was measured."""
    runs = {}
    for job, run in saved.items():
        runs.setdefault((run["date"], run["setting"]), []).append(f"`{job}`")
    return "\n".join(
        f"- Measured on {date}: {', '.join(jobs)}. {setting}."
        for (date, setting), jobs in sorted(runs.items())
    )


def write(saved, page: Path):
    """Replace the generated part of a page, and its chart."""
    parts = [page.read_text(encoding="utf-8").partition(_MARKER)[0] + _MARKER]
    for kind, title in _SECTIONS.items():
        lines = [text for run in saved.values() for text in run.get(title, [])]
        if lines:
            parts.append(f"## {title}")
            if kind is Row:
                _chart(lines, page.with_suffix(".png"))
                parts.append(f"![Each job's speed relative to its fastest peer]({page.stem}.png)")
            parts.append(_table(_RACE if kind is Row else _FIGURE, lines))
    parts += ["## Dates and hardware", _runs(saved)]
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
