"""Every loss, crossed with every property that the solvers rely on."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sklearn_gd._data import Block
from sklearn_gd._data.tasks import Probe
from sklearn_gd._kernels import elementary
from sklearn_gd._kernels.losses import classification_losses, regression_losses, softmax

SHAPE = {"epsilon": 0.7, "quantile": 0.3}
LOSSES = [(name, loss, False) for name, loss in regression_losses(**SHAPE).items()]
LOSSES += [(name, loss, True) for name, loss in classification_losses().items()]
EVERY_LOSS = pytest.mark.parametrize(
    ("name", "loss", "signs"), LOSSES, ids=[row[0] for row in LOSSES]
)


def evaluate(function, shape, Y, Z, weights=(), smoothing=0.0):
    """The summed loss and smoothed loss, and each score's slope and curvature."""
    k = Z.shape[1]
    block = Block(Z, Y, np.array(weights, float))
    probe = Probe(
        function, np.eye(k), np.zeros(k), np.arange(k), np.array([[*shape, smoothing, 0.0]])
    )
    kept = np.empty((2, k, len(Z)))
    totals = probe.run(block, range(0, len(Z), block.tile), False, kept)[1]
    return totals[0, 0], totals[1, 0], kept[0].T, kept[1].T


def sample(signs, n=40):
    rng = np.random.default_rng(0)
    y = rng.choice([-1.0, 1.0], (n, 1)) if signs else rng.uniform(0.1, 3, (n, 1))
    return y, rng.uniform(-3, 3, (n, 1))


@EVERY_LOSS
def test_value_and_slope_match_the_formula(name, loss, signs):
    y, z = sample(signs)
    value, _, slopes, _ = evaluate(loss.evaluate, loss.shape, y, z)
    expected = oracles.pointwise(name, y, z, **SHAPE)
    assert value == pytest.approx(expected[0].sum(), rel=1e-13)
    assert_allclose(slopes, expected[1], rtol=1e-13, atol=1e-14)


@EVERY_LOSS
@pytest.mark.parametrize("smoothing", [0.0, 0.8])
def test_derivatives_match_differences(name, loss, signs, smoothing):
    for y, z in zip(*sample(signs), strict=True):
        low, here, high = (
            evaluate(loss.evaluate, loss.shape, y[None], z[None] + h, smoothing=smoothing)
            for h in (-1e-6, 0, 1e-6)
        )
        assert_allclose(here[2], (high[1] - low[1]) / 2e-6, rtol=1e-6, atol=1e-7)
        assert_allclose(here[3], (high[2] - low[2]) / 2e-6, rtol=1e-6, atol=1e-7)
        assert here[1] <= here[0] + 1e-12


@EVERY_LOSS
def test_weights_are_repeats(name, loss, signs):
    y, z = sample(signs)
    counts = np.arange(len(y)) % 4
    weighted = evaluate(loss.evaluate, loss.shape, y, z, counts)
    repeated = evaluate(loss.evaluate, loss.shape, y.repeat(counts, 0), z.repeat(counts, 0))
    assert_allclose([np.sum(part) for part in weighted], [np.sum(part) for part in repeated])


@EVERY_LOSS
def test_extreme_scores(name, loss, signs):
    limit = 600.0 if loss.domain else 1e100
    y, z = np.ones((5, 1)), np.array([[-limit], [-40], [0], [40], [limit]])
    value, _, slopes, curvatures = evaluate(loss.evaluate, loss.shape, y, z)
    assert 0 <= value < np.inf
    assert (np.diff(slopes[:, 0]) >= 0).all()
    assert ((curvatures >= 0) & (curvatures < np.inf)).all()
    assert loss.bounded == (abs(slopes).max() <= 4)


@pytest.mark.parametrize("spread", [1.0, 3000.0])
def test_softmax(spread):
    rng = np.random.default_rng(0)
    Z, labels = spread * rng.standard_normal((300, 5)), np.eye(5)[rng.integers(5, size=300)]
    value, _, slopes, curvatures = evaluate(softmax, (0, 0, 0, 0), 2 * labels - 1, Z)
    p = special.softmax(Z, axis=1)
    assert value == pytest.approx(-(special.log_softmax(Z, axis=1) * labels).sum(), rel=1e-13)
    assert_allclose(slopes, p - labels, atol=1e-14)
    assert_allclose(curvatures, p * (1 - p), atol=1e-14)


def test_elementary_functions_are_accurate():
    x = np.random.default_rng(0).uniform(-700, 700, 2000)
    assert_allclose([elementary.exp(v) for v in x], np.exp(x), rtol=1e-15)
    assert_allclose(
        [elementary.log(v) for v in np.exp(x / 100)], np.log(np.exp(x / 100)), rtol=1e-15
    )
    small = np.exp(-abs(x) / 10)
    assert_allclose([elementary.log1p(v) for v in small], np.log1p(small), rtol=1e-15)
    assert (elementary.exp(-1e9), elementary.exp(1e9)) == (0, np.inf)
