"""Timing, the gap to the optimum, and the race between peers."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
TURNS = 3


@dataclass
class Row:
    """One line of the results. Times are in seconds; `target` is the ratio aimed for."""

    job: str
    case: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    our_gap: float | None = None
    their_gap: float | None = None
    # The time of one X @ w.
    floor: float | None = None

    @property
    def ratio(self):
        return self.theirs / self.ours


@dataclass
class Figure:
    """A result that is not a race, such as a gap or a share of memory."""

    job: str
    case: str
    measured: str
    target: str = ""


class HeldOut(Figure):
    """A ratio of losses on new rows."""


def best_times(call, contestants, budget=0.6):
    """The fastest `call(contestant)` of each, from about `budget` seconds or at least two calls.

    They take turns, so that a slow spell of the machine is shared.
    """
    times = [[] for _ in contestants]
    for turn in range(1, TURNS + 1):
        for contestant, own in zip(contestants, times, strict=True):
            time.sleep(0.15)  # The previous contestant's threads may still be spinning.
            while len(own) < min(turn, 2) or sum(own[1:]) < budget * turn / TURNS:
                start = time.perf_counter()
                call(contestant)
                own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def fit_times(models, X, y):
    return best_times(lambda model: model.fit(X, y), models)


def bandwidth_floor(X):
    X = X if sparse.issparse(X) else np.asarray(X)
    return best_times(lambda w: X @ w, [np.ones(X.shape[1], X.dtype)], 0.05)[0]


def weights_of(model):
    """The weights and intercepts of a linear model or a scaled one, in the units of X."""
    last = model[-1] if isinstance(model, Pipeline) else model
    coef = np.atleast_2d(np.asarray(last.coef_, float))
    intercept = np.ravel(last.intercept_).astype(float)
    if last is not model:
        coef = coef / model[0].scale_
        intercept = intercept - coef @ model[0].mean_
    return coef, intercept


def objective(ours, model, X, y):
    """The objective that `ours` defines, at the weights of `model`."""
    W, b = weights_of(model)
    z, y, p = np.asarray(X @ W.T + b), np.asarray(y), ours.get_params()
    if is_classifier(ours):
        classes = np.unique(y)
        y = 2.0 * (y[:, None] == classes[-z.shape[1] :]) - 1
    y = y.reshape(z.shape)
    r, short = z - y, np.maximum(1 - y * z, 0)
    excess = np.maximum(abs(r) - p.get("epsilon", 0), 0)
    losses = {
        "squared_error": lambda: r**2 / 2,
        "huber": lambda: special.huber(p["epsilon"], r),
        "epsilon_insensitive": lambda: excess,
        "squared_epsilon_insensitive": lambda: excess**2,
        "quantile": lambda: np.maximum(-p["quantile"] * r, (1 - p["quantile"]) * r),
        "poisson": lambda: special.kl_div(y, np.exp(z)),
        "gamma": lambda: y * np.exp(-z) - 1 + z - np.log(y),
        "log_loss": lambda: (
            -special.log_softmax(z, axis=1)[y > 0] if z.shape[1] > 1 else np.logaddexp(0, -y * z)
        ),
        "hinge": lambda: short,
        "squared_hinge": lambda: short**2,
        "modified_huber": lambda: np.where(short > 2, -4 * y * z, short**2),
        "perceptron": lambda: np.maximum(-y * z, 0),
    }
    ratio = {"l1": 1, "elasticnet": p["l1_ratio"]}.get(p["penalty"], 0)
    penalty = ratio * abs(W).sum() + (1 - ratio) / 2 * (W**2).sum()
    return losses[p["loss"]]().sum() / len(z) + p["alpha"] * penalty


def optimum(ours, X, y):
    """J at our own fit with a far tighter tolerance; the tests check that against oracles."""
    with warnings.catch_warnings(action="ignore"):
        return objective(ours, clone(ours).set_params(tol=1e-9).fit(X, y), X, y)


def race(job, case, ours, peers, X, y, target, gap=1e-4, patience=30.0, tolerances=TOLERANCES):
    """Our fit against the fastest peer that reaches `gap`, or else the one that came closest.

    `peers` maps a name to a function from a tolerance to an estimator. Each gets the
    loosest tolerance that is enough, and is dropped once it is slower than the leader.
    """
    y = np.array(y)
    best = optimum(ours, X, y)
    results, leader = [], np.inf
    for name, make in peers.items():
        previous = None
        for tol in tolerances:
            model, start = make(tol), time.perf_counter()
            try:
                model.fit(X, y)
            except (ValueError, RuntimeError, np.linalg.LinAlgError):
                break  # Singular or unscaled columns defeat some solvers.
            seconds = time.perf_counter() - start
            found = np.nan_to_num(objective(ours, model, X, y) / best - 1, nan=np.inf)
            if found <= gap and seconds < min(3 * leader, 10):
                (seconds,) = fit_times([model], X, y)
            results.append((max(found, gap), seconds, name, found, model))
            if found <= gap:
                leader = min(leader, seconds)
            hopeless = tol <= 1e-5 and found == previous
            if found <= gap or hopeless or seconds > min(1.5 * leader, patience):
                break
            previous = found
    _, seconds, name, found, model = min(results, key=lambda result: result[:2])
    our_time, *again = fit_times([ours, model] if seconds < 10 else [ours], X, y)
    seconds = min([seconds, *again])
    our_gap = objective(ours, ours, X, y) / best - 1
    name += "" if found <= gap else " (never arrives)"
    return Row(job, case, our_time, name, seconds, target, our_gap, found, bandwidth_floor(X))
