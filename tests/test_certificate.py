"""`gap_` and `stop_reason_` tell the truth, at any width and wherever the rows lie."""

import ast
import graphlib
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import KINKED, gap
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from support import BOTH, C, R, base_data

import sklearn_gd


@pytest.mark.parametrize(
    ("model", "reason", "optimizer"),
    [
        (R(), "estimated", "lbfgs"),
        (R(alpha=0.1), "proved", "lbfgs"),
        (R(penalty="l1", alpha=0.1), "proved", "proximal-newton"),
        (R("quantile"), "estimated", "interior-point"),
        (C(), "proved", "lbfgs"),
        (C("hinge", alpha=0.01), "proved", "interior-point"),
    ],
    ids=str,
)
def test_the_reason_and_the_method_are_named(model, reason, optimizer):
    X, y = base_data(type(model), 200)
    model.fit(X, y)
    assert (model.converged_, model.stop_reason_, model.optimizer_) == (True, reason, optimizer)
    assert gap(model, X, y) - 1e-9 <= model.gap_ <= (1e-4 if model.loss in KINKED else 1e-6)


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
@pytest.mark.parametrize("loss", ["log_loss", "squared_hinge"])
def test_a_loose_proof_is_still_a_bound(tol, loss):
    X, y = base_data(C, 20_000, 60)
    model = C(loss, alpha=1e-3, tol=tol, solver="batch").fit(X.cumsum(axis=1), y)
    assert model.stop_reason_ == "proved"
    assert gap(model, X.cumsum(axis=1), y) <= model.gap_ <= tol


def test_a_fit_that_is_cut_short_estimates_its_gap():
    X, y = base_data(C)
    with pytest.warns(ConvergenceWarning):
        model = C(alpha=0.01, max_iter=2).fit(X, y)
    assert (model.stop_reason_, model.converged_, model.n_iter_) == ("max_iter", False, 2)
    assert model.gap_ == pytest.approx(gap(model, X, y), rel=0.5)
    assert C(alpha=0.01, atol=0.5).fit(X, y).stop_reason_ == "atol"


@BOTH
def test_only_steps_that_were_taken_are_counted(Model):
    model = Model(alpha=0.01, max_iter=50, tol=None).fit(*base_data(Model))
    assert model.n_iter_ < 15
    assert (model.history_["step_size"] > 0).all()


def test_a_stream_has_no_gap():
    X, y = base_data()
    model = R().fit(X, y).partial_fit(X, y)
    assert np.isnan(model.gap_) and model.stop_reason_ is None


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "quantile"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_dependent_columns_share_their_weight_in_the_users_units(loss, form):
    X, y = base_data(R, 300)
    y, mixture = np.exp(y / 4), np.array([[1, 0, 0, 1e3, 0], [0, 1, 0, 0, 1], [0, 0, 1e-3, 0, 2]])
    plain, dependent = R(loss).fit(X, y), R(loss).fit(form(X @ mixture), y)
    least = np.linalg.pinv(mixture) @ plain.coef_
    assert_allclose(dependent.coef_, least, rtol=1e-2 if loss in KINKED else 1e-5)


@pytest.mark.parametrize("d", [255, 256, 3000])
@pytest.mark.parametrize("distributed", [False, True])
def test_fewer_rows_than_columns_give_the_least_norm(d, distributed):
    X, y = base_data(R, 60, d)
    X = (X + 2) * np.geomspace(0.01, 100, d)
    X[7], y[7] = X[3], y[3] + 1
    rows = (da.from_array(X, (20, d)), da.from_array(y, 20)) if distributed else (X, y)
    exact = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-11)[0]
    assert_allclose(R().fit(*rows).coef_, exact, atol=1e-7 * abs(exact).max())


@pytest.mark.parametrize("model", [C("hinge", alpha=1e-3), R("quantile")], ids=str)
def test_kinks_with_few_rows_for_each_weight_on_dask(model):
    X, y = base_data(type(model), 300, 60)
    model.set_params(max_iter=40).fit(da.from_array(X, ((100, 0, 200), 60)), da.from_array(y, 150))
    assert model.optimizer_ == "interior-point"
    assert gap(model, X, y) <= 1e-4


LAYERS = [
    "_estimators",
    "_automatic",
    "_classic",
    "_online",
    "_curvature",
    "_problem",
    "_data",
    "_kernels",
]


def imports():
    """By module, the package's modules that it imports, wherever in it that is done."""
    root, found = Path(sklearn_gd.__file__).parent, {}
    for path in root.rglob("*.py"):
        *package, name = path.relative_to(root).with_suffix("").parts
        own = found[(*package, name)] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = package[: len(package) + 1 - node.level] + (node.module or "").split(".")
                base = tuple(filter(None, base))
                for alias in node.names:
                    options = (*base, alias.name), base, (*base, "__init__")
                    own.add(
                        next(o for o in options if root.joinpath(*o).with_suffix(".py").exists())
                    )
    return found


def test_imports_run_down_the_layers_with_no_cycles():
    graph = imports()
    graphlib.TopologicalSorter(graph).prepare()
    depth = {layer: place for place, layer in enumerate(LAYERS)}
    for module, imported in graph.items():
        assert all(depth.get(other[0], -1) >= depth.get(module[0], -1) for other in imported), (
            module
        )
