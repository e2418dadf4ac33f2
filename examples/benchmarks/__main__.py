"""Run the benchmark. A full run rewrites the tables and the chart of docs/performance.md."""

import argparse
import warnings
from pathlib import Path

from . import cluster, fits, report, resources, streams

JOBS = {
    job.__name__: job
    for job in (
        fits.classic_epochs, fits.logistic, fits.least_squares, fits.softmax, fits.sparse_text,
        fits.losses, fits.small_and_searched, streams.one_row, streams.chunked,
        streams.predictions, streams.one_pass, resources.start_up, resources.memory,
        resources.threads, resources.growth, cluster.distributed,
    )
}  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs; print only")
    parser.add_argument("--only", nargs="+", choices=JOBS, help="some jobs; print only")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Peers warn at the loose tolerances that we try first.
    results = []
    for name in options.only or JOBS:
        for result in JOBS[name](options.quick):
            print(report.line(result), flush=True)
            results.append(result)
    if not (options.quick or options.only):
        report.write(results, Path(__file__).parents[2] / "docs" / "performance.md")


if __name__ == "__main__":
    main()
