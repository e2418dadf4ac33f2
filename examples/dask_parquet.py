"""Train from Parquet files on a Dask cluster. The rows never gather in one process."""

import tempfile

import dask.dataframe as dd
import real_data
from distributed import Client, LocalCluster

from sklearn_gd import GDLinearClassifier, LossCurveDisplay

if __name__ == "__main__":
    X, late = real_data.frame("flights_late")
    with tempfile.TemporaryDirectory() as folder:
        table = X.assign(late=late)
        for part, start in enumerate(range(0, len(table), 50_000)):
            table[start : start + 50_000].to_parquet(f"{folder}/{part}.parquet")

        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
            flights = dd.read_parquet(folder)
            features, target = flights.drop(columns="late"), flights["late"]
            model = GDLinearClassifier().fit(features, target)
            print(f"{model.n_iter_} iterations, converged: {model.converged_}")
            print(f"accuracy {model.score(features, target):.4f}")
            print(
                "mean chance of being late "
                f"{model.predict_proba(features)[:, 1].mean().compute():.4f}"
            )

    # The fitted model needs no Dask.
    print(f"accuracy on the pandas table {model.score(X, late):.4f}")
    display = LossCurveDisplay.from_estimator(model)
    for iteration, row in model.history_.drop_duplicates("rows_per_step").iterrows():
        place, note = (iteration, row["objective"]), f"{row['rows_per_step']:,.0f} rows from here"
        display.ax_.annotate(note, place, (10, 3), textcoords="offset points", fontsize=8)
    display.ax_.set_title("Late flights: the samples grow until they are all the rows")
    display.figure_.savefig("dask_parquet.png")
