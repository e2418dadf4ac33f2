"""Checkpoints. Run this file to write the fixture of a new format; never rewrite an old one."""

import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Problem
from scipy import sparse
from support import C, R, base_data, flat, stream

from sklearn_gd._estimators.state import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"
# The first format whose fixture has a case.
SINCE = {"some columns": 2, "separable": 3, "newton": 3}


def cases():
    """One model for each kind of memory, with its first rows and its next chunk."""
    X, y = base_data(R, n=60)
    labels = np.array(["a", "b", "c"])[base_data(C, n=60, n_classes=3)[1]]
    wide = sparse.hstack([X, sparse.csr_array((60, 1100))], format="csr")
    text = sparse.hstack([X, np.ones((60, 50)), sparse.csr_array((60, 2**14))], format="csr")
    lazy = {
        "optimizer": "adam",
        "batch_size": 7,
        "average": True,
        "penalty": "l1",
        "shuffle": False,
    }
    return {
        "matrix": (R(half_life=50), X, y),
        "softmax": (C(class_weight="balanced"), X, labels),
        "sorted": (C(), X[np.argsort(labels)], np.sort(labels)),
        "diagonal": (R("quantile"), wide, y),
        "fit": (C(), X, labels),
        "some columns": (C(), wide, labels),
        "separable": (C(), text, labels == "a"),
        "newton": (R("huber"), X, y),
        "classic": (R(eta=0.01, learning_rate="invscaling", random_state=0), X, y),
        "optimizer": (C(**lazy), sparse.csr_array(X), labels),
    }


def begun(name, params=()):
    model, X, y = cases()[name]
    model.set_params(**dict(params))
    fitted = {"fit": 40, "some columns": 20}.get(name, 0)
    if fitted:
        model.fit(X[:fitted], y[:fitted])
    return stream(model, X[fitted:40], y[fitted:40], 10), X[40:], y[40:]


def through_mmap(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


def through_skops(model, folder):
    return skops.io.loads(skops.io.dumps(model), trusted=[type(model)])


@pytest.mark.parametrize("name", cases())
@pytest.mark.parametrize(
    "reload", [lambda model, folder: pickle.loads(pickle.dumps(model)), through_mmap, through_skops]
)
def test_resuming_is_bit_identical(name, reload, tmp_path):
    model, X, y = begun(name)
    resumed = stream(reload(model, tmp_path), X, y, 5)
    assert_array_equal(flat(resumed), flat(stream(model, X, y, 5)))
    assert_array_equal(resumed.loss_curve_, model.loss_curve_)


@pytest.mark.parametrize("name", cases())
def test_a_pickle_names_nothing_private(name):
    words = [value for _, value, _ in pickletools.genops(pickle.dumps(begun(name)[0]))]
    assert {word for word in words if isinstance(word, str) and "sklearn_gd" in word} == {
        "sklearn_gd"
    }


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_saved_models_still_predict_and_learn(version):
    saved = pickle.loads((FIXTURES / f"format_{version}.pkl").read_bytes())
    assert saved.keys() == {name for name in cases() if SINCE.get(name, 1) <= version}
    for name, (model, X, y, predictions, *_) in saved.items():
        X = sparse.csr_array(X) if X.shape[1] > 3 else X
        assert_allclose(getattr(model, "predict_proba", model.predict)(X), predictions, rtol=1e-12)
        if version < 3:
            assert np.isnan(model.gap_) and model.alpha_ == model.alpha
            assert model.stop_reason_ is None and model.penalty_scale_ is None
        # It goes on as well as a model that today's code had begun.
        _, X, y = cases()[name]
        twin, problem = begun(name, model.get_params())[0], Problem(model, X, y)
        for own in model, twin:
            stream(own, X[40:], y[40:], 5)
        ours, fresh = (problem.value(own.coef_, own.intercept_) for own in (model, twin))
        assert ours <= 1.1 * fresh, name


def test_a_later_format_is_refused():
    model = begun("matrix")[0]
    model._state["format"] += 1
    with pytest.raises(ValueError, match="Upgrade sklearn_gd"):
        pickle.loads(pickle.dumps(model))


if __name__ == "__main__":
    fixture = {}
    for name in cases():
        model, X, y = begun(name)
        X, y = (X[:1].toarray(), y[:1]) if sparse.issparse(X) else (X[:4], y[:4])
        predictions = getattr(model, "predict_proba", model.predict)(X)
        fixture[name] = model, X, y, predictions
    with (FIXTURES / f"format_{FORMAT}.pkl").open("xb") as file:
        pickle.dump(fixture, file, protocol=4)
