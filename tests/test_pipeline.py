"""StreamingPipeline."""

import numpy as np
import pandas as pd
import pytest
import real_data
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import IncrementalPCA
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from support import C, R, assert_refused, assert_same_model, base_data, stream

from sklearn_gd import StreamingPipeline


def test_each_step_is_updated_as_in_a_loop():
    X, y = base_data()
    scaler, model = StandardScaler(), R(eta=0.01, shuffle=False)
    steps = [
        ("abs", FunctionTransformer(np.abs)),
        ("skip", "passthrough"),
        ("scale", scaler),
        ("gd", model),
    ]
    pipeline = clone(StreamingPipeline(steps))
    weights = 1.0 + np.arange(100)
    for rows, targets in zip(np.split(X, 5), np.split(y, 5), strict=True):
        model.partial_fit(
            scaler.partial_fit(abs(rows), sample_weight=weights).transform(abs(rows)),
            targets,
            weights,
        )
        pipeline.partial_fit(rows, targets, sample_weight=weights, scale__sample_weight=weights)
    assert_array_equal(
        pipeline.partial_fit(X[:0], y[:0]).predict(X), model.predict(scaler.transform(abs(X)))
    )


def test_frozen_steps_only_transform():
    X, y = base_data()
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough").fit(
        frame[:50]
    )
    scaler = StandardScaler().fit(columns.transform(frame[:50]))
    pipeline = StreamingPipeline(
        [("columns", FrozenEstimator(columns)), ("scale", FrozenEstimator(scaler)), ("gd", R())]
    )
    stream(pipeline, frame, y, 50)
    assert scaler.n_samples_seen_ == 50
    assert_allclose(
        pipeline.predict(frame), clone(pipeline).fit(frame, y).predict(frame), atol=1e-6
    )


def test_text_with_declared_classes():
    texts, labels = ["a fine film", "a dull film"], ["good", "bad"]
    pipeline = StreamingPipeline([("words", HashingVectorizer()), ("gd", C())])
    pipeline.partial_fit(texts, labels, classes=["good", "bad", "odd"])
    assert_same_model(
        pipeline[-1],
        C().partial_fit(HashingVectorizer().transform(texts), labels, ["good", "bad", "odd"]),
    )


@pytest.mark.parametrize(
    ("step", "advice"),
    [
        (TfidfVectorizer(), "FrozenEstimator"),
        (make_pipeline(StandardScaler()), "Make it a StreamingPipeline"),
    ],
)
def test_a_step_that_cannot_stream(step, advice):
    pipeline = StreamingPipeline([("scale", StandardScaler()), ("odd", step), ("gd", R())])
    assert_refused(
        pipeline, lambda: pipeline.partial_fit(*base_data()), f"'odd'.*{advice}", TypeError
    )


def test_a_failure_puts_earlier_steps_back():
    X, y = base_data()
    inner = StreamingPipeline([("scale", StandardScaler())])
    pipeline = StreamingPipeline([("inner", inner), ("gd", R(eta=0.01))]).partial_fit(X, y)
    before = pipeline.predict(X)
    with pytest.raises(ValueError, match="NaN"):
        pipeline.partial_fit(X + 100, y * np.nan)
    assert_array_equal(pipeline.predict(X), before)
    assert_refused(pipeline, lambda: pipeline.partial_fit(X, y, typo__sample_weight=1), "'typo'")


def test_a_generator_of_documents():
    texts, labels = ["a fine film", "a dull film"], ["good", "bad"]
    pipeline = StreamingPipeline([("words", HashingVectorizer()), ("gd", C())])
    expected = C().partial_fit(HashingVectorizer().transform(texts), labels)
    assert_same_model(pipeline.partial_fit(iter(texts), labels)[-1], expected)


@pytest.mark.parametrize("nested", [False, True])
def test_a_scaler_before_an_automatic_model_costs_nothing(nested):
    X, y = (np.asarray(part, float) for part in real_data.frame("diamonds"))
    scaler = StreamingPipeline([("scale", MinMaxScaler())]) if nested else StandardScaler()
    model, y = (MultiOutputRegressor(R()), y[:, None]) if nested else (R(), y)
    pipeline = StreamingPipeline([("scale", scaler), ("gd", model)])
    for start in range(0, len(y), 1000):
        pipeline.partial_fit(X[start : start + 1000], y[start : start + 1000])
    assert pipeline.score(X, y) == pytest.approx(LinearRegression().fit(X, y).score(X, y), abs=1e-6)


@pytest.mark.parametrize("step", [IncrementalPCA(), MinMaxScaler(clip=True)], ids=str)
def test_other_moving_steps_need_the_classic_mode(step):
    X, y = base_data()
    pipeline = StreamingPipeline([("odd", step), ("gd", R())])
    assert_refused(pipeline, lambda: pipeline.partial_fit(X, y), "'odd'.*Frozen", TypeError)
    stream(pipeline.set_params(gd__eta=0.01), X, y, 100)
    assert step.n_samples_seen_ == 500


@sklearn.config_context(enable_metadata_routing=True)
def test_metadata_goes_to_the_steps_that_request_it():
    X, y = base_data(C)
    first, second = np.arange(500.0), np.arange(500.0) % 3
    scaler = StandardScaler().set_partial_fit_request(sample_weight="for_scaler")
    pipeline = StreamingPipeline([("scale", scaler), ("skip", "passthrough"), ("gd", C())])
    with pytest.raises(UnsetMetadataPassedError, match="set_partial_fit_request"):
        pipeline.partial_fit(X, y, sample_weight=second)
    pipeline[-1].set_partial_fit_request(sample_weight=True)
    outer = StreamingPipeline([("inner", pipeline)])
    outer.partial_fit(X, y, classes=[0, 1, 2], for_scaler=first, sample_weight=second)
    assert_allclose(scaler.mean_, np.average(X, axis=0, weights=first))
    assert_same_model(pipeline[-1], C().partial_fit(scaler.transform(X), y, [0, 1, 2], second))
    assert_refused(pipeline, lambda: pipeline.partial_fit(X, y, typo=1), "typo", TypeError)
