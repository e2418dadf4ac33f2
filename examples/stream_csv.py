"""Stream a CSV of numbers through a regressor, with a progress bar and a checkpoint.

With no arguments, it writes the diamonds table to a file, stops part of the way through
and resumes. With a file, run the same command again to resume after an interruption.
"""

import argparse
import csv
import pickle
import tempfile
from pathlib import Path

import pandas as pd
import real_data
from tqdm import tqdm

from sklearn_gd import GDLinearRegressor, LossCurveDisplay


def tidy(name):
    """Spreadsheets and people pad and re-case the names of columns."""
    return name.strip().lower()


def train(path, target, checkpoint, chunk_size=1000, stop_after=None, sep=None):
    """Learn from the rows that the checkpoint has not seen; return the model and the rows."""
    target = tidy(target)
    job = str(path.resolve()), path.stat().st_size, target, chunk_size
    saved = {"job": job, "model": GDLinearRegressor(), "chunks": 0, "rows": 0}
    if checkpoint.exists():
        saved = pickle.loads(checkpoint.read_bytes())
        if saved["job"] != job:
            raise SystemExit(
                f"{checkpoint} is for another file or target. Delete it to start again."
            )
    # With no `sep`, the Python engine finds the separator from the first line.
    options = {"sep": sep, "engine": None if sep else "python", "skipinitialspace": True}
    # A separator at the end of each line, or a saved index, is a column with no name.
    options["usecols"] = lambda name: not name.startswith("Unnamed: ")
    with pd.read_csv(path, chunksize=chunk_size, index_col=False, **options) as chunks:
        for number, chunk in enumerate(tqdm(chunks, unit=" chunks")):
            if number == stop_after:
                break
            if number < saved["chunks"]:
                continue
            chunk = chunk.rename(columns=tidy)
            if chunk.columns.has_duplicates:
                raise SystemExit(f"Some columns differ only in case or padding: {list(chunk)}.")
            if target not in chunk:
                raise SystemExit(
                    f"No column {target!r} among {list(chunk)}. Check the header line and --sep."
                )
            chunk = chunk.dropna(how="all")
            saved["model"].partial_fit(chunk.drop(columns=target), chunk[target])
            saved.update(chunks=number + 1, rows=saved["rows"] + len(chunk))
            # Renaming is atomic, so an interruption cannot leave half a checkpoint.
            draft = checkpoint.with_suffix(".part")
            draft.write_bytes(pickle.dumps(saved))
            draft.replace(checkpoint)
    return saved["model"], saved["rows"]


def demonstrate():
    X, y = real_data.frame("diamonds")
    X = X.rename(columns=tidy)
    with tempfile.TemporaryDirectory() as folder:
        path, checkpoint = Path(folder, "diamonds.csv"), Path(folder, "checkpoint.pkl")
        X.assign(price=y).sample(frac=1, random_state=0).to_csv(path, index=False)
        print(f"Stopped after {train(path, 'price', checkpoint, stop_after=20)[1]:,} rows.")
        model, rows = train(path, "price", checkpoint)
    full = GDLinearRegressor().fit(X, y)
    print(
        f"Resumed, and saw {rows:,} rows: R2 {model.score(X, y):.6f}; a full fit has "
        f"{full.score(X, y):.6f}"
    )
    display = LossCurveDisplay.from_estimator(model, name="each chunk, before it is learned")
    display.ax_.axhline(full.loss_curve_[-1], color="0.3", linestyle="--", label="a full fit")
    display.ax_.legend()
    display.figure_.savefig("stream_csv.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--target", default="y", help="the column to predict")
    parser.add_argument("--sep", help="the field separator; by default, found from the header")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pkl"))
    options = parser.parse_args()
    if options.file is None:
        demonstrate()
    else:
        try:
            model, rows = train(options.file, options.target, options.checkpoint, sep=options.sep)
        except (ValueError, csv.Error) as error:
            raise SystemExit(f"{options.file}: {error}") from None
        print(f"{rows:,} rows; intercept {model.intercept_:.6g}")
        print(pd.Series(model.coef_, model.feature_names_in_).to_string())
