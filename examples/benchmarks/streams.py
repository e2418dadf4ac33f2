"""Streams and predictions: their speed, and how close one pass comes to a full fit."""

import operator

import numpy as np
import pandas as pd
import real_data
import river.linear_model
import vowpalwabbit
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from sklearn_gd import GDLinearClassifier, GDLinearRegressor, StreamingPipeline

from .fits import synthetic
from .measure import Figure, Row, bandwidth_floor, best_times, objective, optimum


def chunks_of(X, y, size):
    rows = X.iloc if isinstance(X, pd.DataFrame) else X
    return [(rows[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]


def streamed(model, chunks):
    first, *rest = chunks
    declared = {"classes": [0, 1]} if "SGDClassifier" in repr(model) else {}
    model.partial_fit(*first, **declared)
    for X, y in rest:
        model.partial_fit(X, y)
    return model


def _times_per_chunk(models, chunks):
    times = best_times(lambda model: streamed(clone(model), chunks), models)
    return [seconds / len(chunks) for seconds in times]


def shuffled(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def one_row(quick):
    X, y, labels = synthetic(300 if quick else 2000, 20)
    frame = pd.DataFrame(X).add_prefix("x")
    pairs = [
        ("regressor", GDLinearRegressor(), SGDRegressor(), y),
        ("classifier", GDLinearClassifier(alpha=1e-4), SGDClassifier("log_loss"), labels),
        ("classic regressor", GDLinearRegressor(eta=0.01), SGDRegressor(), y),
    ]
    for form, rows, target in ("array", X, 20), ("DataFrame", frame, 4):
        for name, *models, targets in pairs:
            chunks, peer = chunks_of(rows, targets, 1), type(models[1]).__name__
            times = _times_per_chunk(models, chunks)
            yield Row("One-row partial_fit", f"{name}, {form}", times[0], peer, times[1], target)
            if name.startswith("classic"):
                continue
            fitted = [clone(model).fit(rows, targets) for model in models]
            times = best_times(lambda m, c=chunks: [m.predict(x) for x, _ in c], fitted)
            times = [seconds / len(X) for seconds in times]
            yield Row("One-row predict", f"{name}, {form}", times[0], peer, times[1], target)

    records = list(zip(frame.to_dict("records"), y.tolist(), strict=True))

    def learn_with_river():
        model = river.linear_model.LinearRegression()
        for record, target in records:
            model.learn_one(record, target)

    chunks = chunks_of(X, y, 1)
    learners = [lambda: streamed(GDLinearRegressor(), chunks), learn_with_river]
    ours, theirs = (seconds / len(X) for seconds in best_times(operator.call, learners))
    yield Row("One-row partial_fit", "regressor, against dicts", ours, "river", theirs)


def chunked(quick):
    X, y, labels = synthetic(10_000 if quick else 100_000, 20)

    def scaled(model):
        return StreamingPipeline([("scale", StandardScaler()), ("sgd", model)])

    cases = [
        ("20 dense columns, regressor", X, y, GDLinearRegressor(), scaled(SGDRegressor())),
        (
            "20 dense columns, classifier",
            X,
            labels,
            GDLinearClassifier(alpha=1e-4),
            scaled(SGDClassifier("log_loss")),
        ),
    ]
    if not quick:
        texts, sentiment = real_data.imdb_texts()
        hashed = shuffled(HashingVectorizer(n_features=2**18).transform(texts), sentiment)
        cases.append(
            (
                "2^18 hashed columns, IMDB",
                *hashed,
                GDLinearClassifier(alpha=1e-4),
                SGDClassifier("log_loss"),
            )
        )
    for case, X, y, *models in cases:
        chunks, best = chunks_of(X, y, 1000), optimum(models[0], X, y)
        times = _times_per_chunk(models, chunks)
        gaps = [objective(models[0], streamed(clone(m), chunks), X, y) / best - 1 for m in models]
        peer = "scaler + SGD" if isinstance(models[1], StreamingPipeline) else "SGDClassifier"
        yield Row("Stream, 1,000-row chunks", case, times[0], peer, times[1], 2, *gaps)


def predictions(quick):
    n = 20_000 if quick else 500_000
    X, _, two = synthetic(n, 50)
    cases = [("2 classes", X, two), ("2 classes, DataFrame", pd.DataFrame(X), two)]
    cases.append(("10 classes", X, synthetic(n, 50, n_classes=10)[2]))
    cases = [(f"{n:,} x 50, {name}", X, y) for name, X, y in cases]
    if not quick:
        cases.append(("IMDB tf-idf", *real_data.imdb()))
    for case, X, y in cases:
        models = GDLinearClassifier(alpha=1e-4).fit(X, y), LogisticRegression(max_iter=5).fit(X, y)
        for method in ("predict", "predict_proba"):
            times = best_times(operator.methodcaller(method, X), models)
            yield Row(
                method,
                case,
                times[0],
                "LogisticRegression",
                times[1],
                1.5,
                floor=bandwidth_floor(X),
            )


def vowpal_wabbit_loss(X, y, X_test, y_test):
    def line(row):
        return "| " + " ".join(f"{j}:{x:.6g}" for j, x in zip(row.indices, row.data, strict=True))

    model = vowpalwabbit.Workspace(loss_function="logistic", quiet=True)
    for row, label in zip(X, y, strict=True):
        model.learn(f"{2 * label - 1} {line(row)}")
    return log_loss(y_test, expit([model.predict(line(row)) for row in X_test]))


def one_pass(quick):
    def gap(model, X, y, size):
        streamed(model, chunks_of(X, y, size))
        return objective(model, model, X, y) / optimum(model, X, y) - 1

    job = "One pass, gap (chunks of 10; of 1,000)"
    for name in ["concrete"] if quick else real_data.REGRESSION:
        X, y = real_data.table(name)
        orders = slice(None), np.argsort(y)
        worst = [
            max(abs(gap(GDLinearRegressor(), X[o], y[o], size)) for o in orders)
            for size in (10, 1000)
        ]
        yield Figure(
            job, f"{name}, file order or sorted", "; ".join(f"{g:.0e}" for g in worst), "1e-6"
        )
    for name in ["credit"] if quick else [*real_data.BINARY, "hpc"]:
        X, y = real_data.table(name)
        target = {"flights_late": "0.1%", "tv16": "0.1%", "CreditCard": "5%", "hpc": ""}.get(
            name, "2%"
        )
        for order, rows in (
            ("shuffled", shuffled(X, y)),
            ("sorted by class", (X[np.argsort(y)], np.sort(y))),
        ):
            gaps = "; ".join(
                f"{gap(GDLinearClassifier(alpha=1e-4), *rows, size):.3%}" for size in (10, 1000)
            )
            yield Figure(job, f"{name}, {order}", gaps, target if order == "shuffled" else "")
    X, y = load_iris(return_X_y=True)
    model = GDLinearClassifier(alpha=1e-4)
    scores = [f"{streamed(model, chunks_of(X, y, 10)).score(X, y):.2f}" for _ in range(3)]
    yield Figure(
        "Iris in file order, chunks of 10",
        "accuracy after 1, 2, 3 passes",
        ", ".join(scores),
        "0.95 within 3",
    )
