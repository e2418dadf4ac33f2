"""Every example runs, and prints the result that it is about."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import stream_csv
from numpy.testing import assert_allclose, assert_array_equal
from support import R, base_data

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPECTED = {
    "quickstart": "best eta",
    "line_fit": "batch: y = 1.9",
    "learning_rates": "eta=0.2: w = -1.000000",
    "iris": "GDLinearClassifier",
    "grid_search": "diverged",
    "raw_table": "GDLinearRegressor, raw columns: R2 = 0.920",
    "stream_csv": "53,940 rows",
    "drift": "half_life=200",
    "dask_parquet": "converged: True",
    "export_onnx": "largest difference",
}


def test_every_example_is_listed():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*EXPECTED, "real_data"}


@pytest.mark.parametrize("name", EXPECTED)
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.close("all")
    assert EXPECTED[name] in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").exists() == (name not in ("quickstart", "export_onnx"))


def test_a_csv_stream_resumes_where_it_stopped(tmp_path):
    X, y = base_data()
    path, checkpoint = tmp_path / "rows.csv", tmp_path / "checkpoint.pkl"
    pd.DataFrame(X, columns=[*"abc"]).assign(y=y).to_csv(path, index=False)
    stream_csv.train(path, "y", checkpoint, chunk_size=50, stop_after=3)
    resumed, rows = stream_csv.train(path, "y", checkpoint, chunk_size=50)
    assert rows == 500
    assert_array_equal(
        resumed.coef_, stream_csv.train(path, "y", tmp_path / "other", chunk_size=50)[0].coef_
    )
    assert_allclose(resumed.coef_, R().fit(X, y).coef_)
    np.savetxt(path, X, delimiter=",", header="a,b,y", comments="")
    with pytest.raises(SystemExit, match="another file"):
        stream_csv.train(path, "y", checkpoint)


@pytest.mark.parametrize(
    ("header", "separator"),
    [("a;b;y", ";"), ("a\tb\ty", "\t"), ('a, "b", y', ", "), ("A,B,Y", ","), (" a ; b ; y ", ";")],
)
def test_a_csv_as_people_write_it(header, separator, tmp_path):
    X, y = base_data(d=2)
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.c_[X, y], delimiter=separator, header=header, comments="")
    model, rows = stream_csv.train(path, "y", tmp_path / "checkpoint.pkl")
    assert (rows, model.feature_names_in_.tolist()) == (500, ["a", "b"])
    assert_allclose(model.coef_, np.linalg.lstsq(np.c_[X, np.ones(500)], y)[0][:2])
