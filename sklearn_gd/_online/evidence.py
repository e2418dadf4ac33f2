"""alpha="auto" on a stream: the penalty under which the rows so far are most probable.

This is MacKay's evidence, with the memory as the quadratic model of the loss.
"""

import math

import numpy as np

from .._kernels.compiler import Array
from .._kernels.losses import logistic, softmax
from .._kernels.stream import profile_of
from . import forms
from .chunk import Chunk
from .memory import Choice, Memory
from .pools import MARGIN_LOSSES
from .quadratics import Bordered, Completion, Root, Separable

# The choice is made again when the rows have grown by this factor.
_GROWTH = 1.5
# The columns whose matrix is diagonalised; the others count as independent given those.
_MAX_HEAVY = 384
# The outputs times the cube of that, up to which each has a basis of its own.
_MAX_WORK = 2**26
# Before the rows say anything, the penalty is that of this share of a row, within a factor of
# about exp(_DOUBT) either way.
_EXPECTED, _DOUBT = 0.1, 3.0
# A quadratic understates what a classifier gains by confidence, so its ridge is cut to
# this share. A separable one makes up for that by counting related columns twice.
_SOFTER = 0.35
# A classifier's curvature at the boundary. Its own errors would make the choice feed on itself.
_MARGIN_STIFFNESS = 0.25
# The logarithms of the factors on that penalty which are tried.
_GRID = np.arange(-30.0, 12.0, 0.4)
# A diagonal is judged by an even sample of at most so many of its entries.
_MAX_VALUES = 4096


def first_choice(row_weight: float, free_scales: bool) -> Choice:
    return Choice(row_weight, free_scales, None, 0.0)


def _spectrum(
    quadratic: Bordered, remainder: Array, model: Array, scales: Array
) -> tuple[Array, Array]:
    """Curvatures along independent directions of scales * weights, and the pulls along them."""
    heavy, inverse = (
        quadratic.heavy,
        np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0),
    )
    values, weights = remainder[:, :-1] * inverse**2, model[:, :-1] * scales
    gradient, mass = quadratic.gradient[:, :-1] * inverse, quadratic.diagonal[:, -1:]
    if len(heavy):
        blocks, last = quadratic.rows[:, :-1, heavy], quadratic.rows[:, -1, heavy]
        # Each output's intercept is free, and takes its own mean out of the columns.
        means = np.divide(last, mass, out=np.zeros(last.shape), where=mass > 0)
        blocks, sizes = blocks - means[:, :, None] * last[:, None], np.ones(mass.shape)
        if len(model) * len(heavy) ** 3 > _MAX_WORK and mass.any():
            # The outputs share a basis, and differ by their total curvature.
            blocks, sizes = blocks.mean(axis=0, keepdims=True), mass / mass.mean()
        eigenvalues, vectors = np.linalg.eigh(blocks * inverse[heavy] * inverse[heavy, None])
        values[:, heavy] = eigenvalues.clip(min=0) * sizes
        for part in weights, gradient:
            part[:, heavy] = (part[:, None, heavy] @ vectors)[:, 0]
    return values.ravel(), (values * weights - gradient).ravel()


def _best(values: Array, pulls: Array, noise: float, expected: float) -> tuple[float, float]:
    """Twice the highest log evidence, and the ridge that has it."""
    if len(values) > _MAX_VALUES:
        # Neighbours in curvature are pooled.
        order, starts = np.argsort(values), np.linspace(0, len(values), _MAX_VALUES // 8, False)
        edges = np.union1d(starts.astype(int), np.arange(len(values) - 256, len(values)))
        counts = np.diff(edges, append=len(values))
        squares = np.add.reduceat(pulls[order] ** 2, edges)
        values = np.add.reduceat(values[order], edges) / counts
    else:
        counts, squares = np.ones(len(values)), pulls**2
    ridges = expected * np.exp(_GRID)[:, None]
    scores = 1 / (values + ridges) @ squares / noise - np.log1p(values / ridges) @ counts
    scores -= (_GRID / _DOUBT) ** 2
    return scores.max(), ridges.item(scores.argmax())


def chosen(
    chunk: Chunk, model: Array, memory: Memory, scales: Array | None, l1_ratio: float, raw: bool
) -> Choice:
    """The best penalty in the given scales; with none, in robust ones or, if `raw`, the user's."""
    quadratic, rule, width = memory.quadratic, chunk.rule, model.shape[1]
    assert memory.choice is not None
    kept = memory.choice._replace(due=_GROWTH * rule.seen)
    bordered = (quadratic.whole() if isinstance(quadratic, Root) else quadratic).bordered()
    if len(bordered.heavy) > _MAX_HEAVY:
        bordered = bordered.with_heavy(forms.heaviest(memory.profile, _MAX_HEAVY, bordered.heavy))
    # Whole weights count as repeated rows, and smaller ones still count every row.
    noise = min(rule.weight / rule.rows, 1.0)
    stiffness = float(np.mean([chunk.stiffness(group) for group in chunk.groups]))
    stiffness = _MARGIN_STIFFNESS if chunk.evaluate in MARGIN_LOSSES else stiffness
    if chunk.evaluate not in (logistic, softmax):
        bend = bordered.diagonal[:, -1].mean() / rule.weight if rule.intercept else stiffness
        noise *= memory.levels[:, 1].mean() / (bend or 1.0)
    remainder, found = Completion(bordered).remainder, []
    ones, shares = np.ones(width - 1), profile_of(memory.profile).used / rule.seen
    for robust in (False,) if scales is not None else (False, True) if raw else (True,):
        units = chunk.terms.scale[:-1] if robust else ones if scales is None else scales
        values, pulls = _spectrum(bordered, remainder, model, units)
        variance = shares @ np.divide(chunk.terms.scale[:-1], units, 0 * ones, where=units > 0) ** 2
        expected = _EXPECTED * stiffness * variance * rule.weight / rule.rows
        if expected > 0 and noise > 0:
            found.append((*_best(values, pulls, noise, expected), robust))
    if not found or not math.isfinite(max(found)[0]):
        return kept
    _, ridge, robust = max(found)
    if chunk.evaluate in MARGIN_LOSSES and not isinstance(quadratic, Separable):
        ridge *= _SOFTER
    # An L1 term counts as the ridge of a Gaussian with the same variance as its Laplace prior.
    linear, square = 1 - l1_ratio, l1_ratio**2 / (2 * noise)
    strength = 2 * ridge / (linear + math.sqrt(linear**2 + 4 * square * ridge))
    return kept._replace(strength=strength, robust=robust)
