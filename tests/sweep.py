"""Hold automatic fits of seeded random problems against the oracles.

    python tests/sweep.py START STOP [CACHE_FOLDER]

prints a line for each broken promise or warning, then a summary. `sweep_problems.draw(seed)`
gives a problem back.
"""

import argparse
import collections
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
from oracles import KINKED, Problem
from sklearn.base import is_regressor
from sweep_problems import draw

# A converged fit is within so many `tol` of the optimum.
SMOOTH_LIMIT, KINKED_LIMIT = 2, 200
WARNING_SHARE = 0.01
# An optimum below this share of a constant's J counts as zero. The gap then has no meaning,
# and J is measured against the constant's.
_PERFECT = 1e-10
# The share of J by which rounding a model's weights and evaluating it can err.
_ROUNDING = 1e-9
# A fit that is this far below the oracle shows the oracle to be at fault.
_SMOOTH_ORACLE_ERROR, _KINKED_ORACLE_ERROR = 1e-7, 1e-6
# Up to this many rows or columns the least-norm weights are exact. Their predictions may then
# differ by a share of their held-out error; beyond it, the error may be a multiple of the oracle's.
_EXACT_SIDE, _LEAST_NORM_SHARE, _BOUNDED_FACTOR = 600, 0.01, 2.0
_SOURCES = [Path(__file__).with_name(name).read_bytes() for name in ("oracles.py", "barrier.py")]


class Truth(NamedTuple):
    optimum: float
    # J of a model that predicts one typical score for all rows.
    constant: float
    # For least squares with many optima, the predictions for the held-out rows.
    predictions: np.ndarray | None


class Verdict(NamedTuple):
    seed: int
    description: str
    # What went wrong, by kind. All but "warning" and "oracle beaten" are the fit's violations.
    findings: dict
    seconds: float
    held_out: bool


def _truth(case):
    model, (n, d) = case.model, case.X.shape
    problem, predictions = Problem(model, case.X, case.y, case.weights), None
    W, b = problem.solve()
    optimum, level = problem.value(W, b), np.zeros(len(b))
    if is_regressor(model) and model.fit_intercept:
        log_link = model.loss in ("poisson", "gamma")
        level = np.log(problem.s @ problem.Y) if log_link else np.median(problem.Y, axis=0)
    if (
        is_regressor(model)
        and model.loss == "squared_error"
        and not (model.alpha or model.positive)
    ):
        rank = 0
        if min(n, d) <= _EXACT_SIDE:
            W, b, rank = problem.least_norm()
        if rank < d:
            predictions = case.X_new @ W.T + b
    return Truth(optimum, problem.value(0 * W, level), predictions)


def _cached_truth(case, folder):
    if folder is None:
        return _truth(case)
    params = case.model.get_params()
    defining = case.description, params["penalty_scale"], case.X, case.y, case.weights
    path = folder / joblib.hash((_SOURCES, _EXACT_SIDE, defining))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        joblib.dump(tuple(_truth(case)), path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return Truth(*joblib.load(path))


def _judge_gap(case, truth):
    model, kinked = case.model, case.model.loss in KINKED
    value = Problem(model, case.X, case.y, case.weights).value(model.coef_, model.intercept_)
    perfect = truth.optimum <= _PERFECT * truth.constant
    gap = (value - truth.optimum) / ((truth.constant if perfect else truth.optimum) or 1.0)
    # At a kink, J feels the last digit of an intercept that cancels a large offset.
    last_digit = kinked * np.spacing(abs(model.intercept_)).sum() / (value or 1.0)
    claim = f"true gap {gap:.1e}, gap_ {model.gap_:.1e}, {model.stop_reason_}"
    if model.converged_ and not gap <= (KINKED_LIMIT if kinked else SMOOTH_LIMIT) * model.tol:
        yield "false convergence", claim
    if model.stop_reason_ == "proved" and not gap <= model.gap_ + _ROUNDING + last_digit:
        yield "false proof", claim
    if gap < -(_KINKED_ORACLE_ERROR if kinked else _SMOOTH_ORACLE_ERROR) - last_digit:
        yield "oracle beaten", claim
    if getattr(model, "positive", False) and model.coef_.min() < 0:
        yield "negative weight", f"{model.coef_.min():.1e}"


def _judge_held_out(case, expected):
    found, y = (
        part.reshape(expected.shape) for part in (case.model.predict(case.X_new), case.y_new)
    )
    error = np.linalg.norm(expected - y)
    if min(case.X.shape) <= _EXACT_SIDE:
        if not (share := np.linalg.norm(found - expected) / error) <= _LEAST_NORM_SHARE:
            yield "not least norm", f"predictions differ by {share:.1e} of the held-out error"
    elif not (factor := np.linalg.norm(found - y) / error) <= _BOUNDED_FACTOR:
        yield "unbounded weights", f"{factor:.1e} times the oracle's held-out error"


def judge(seed, cache=None):
    """Fit one seed's problem, and say what went wrong."""
    case = draw(seed)
    truth, findings, start = _cached_truth(case, cache), {}, time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            case.model.fit(case.X, case.y, case.weights)
        except Exception as error:  # One crash must not end the sweep.
            findings["error"] = repr(error)
    seconds, held_out = time.perf_counter() - start, truth.predictions is not None
    if not findings:
        findings.update(_judge_gap(case, truth))
        if held_out:
            findings.update(_judge_held_out(case, truth.predictions))
        if caught:
            findings["warning"] = str(caught[0].message)
        elif not case.model.converged_:
            findings["silent failure"] = case.model.stop_reason_
    return Verdict(seed, case.description, findings, seconds, held_out)


def lines(verdict):
    return [
        f"{verdict.seed}: {kind}: {detail} | {verdict.description}"
        for kind, detail in verdict.findings.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("cache", type=Path, nargs="?", help="a folder for the oracles' results")
    options, verdicts = parser.parse_args(), []
    for seed in range(options.start, options.stop):
        verdicts.append(judge(seed, options.cache))
        for line in lines(verdicts[-1]):
            print(line, flush=True)
    counts = collections.Counter(kind for verdict in verdicts for kind in verdict.findings)
    share, judged = counts.pop("warning", 0) / len(verdicts), sum(v.held_out for v in verdicts)
    print(f"\n{len(verdicts)} problems, {judged} of them also judged on held-out rows")
    print(f"warnings: {share:.2%}, of {WARNING_SHARE:.0%} allowed")
    for kind in dict.fromkeys(["false convergence", "false proof", "not least norm", *counts]):
        print(f"{kind}: {counts[kind]}")
    print(f"{sum(v.seconds for v in verdicts):.1f} s of fits, compiling included; the slowest:")
    for verdict in sorted(verdicts, key=lambda verdict: -verdict.seconds)[:8]:
        print(f"{verdict.seed}: {verdict.seconds:.2f} s | {verdict.description}")
    return int(bool(counts) or share > WARNING_SHARE)


if __name__ == "__main__":
    raise SystemExit(main())
