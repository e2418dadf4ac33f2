"""Run the benchmark. A full run rewrites the tables and the chart of docs/performance.md."""

import argparse
import warnings
from pathlib import Path

from . import cluster, fits, held_out, one_pass, report, resources, streams, tuning, wide

JOBS = {
    job.__name__: job
    for job in (
        fits.classic_epochs,
        fits.logistic,
        fits.least_squares,
        fits.softmax,
        fits.sparse_text,
        fits.losses,
        fits.small_and_searched,
        wide.lasso,
        wide.l1_logistic,
        wide.ridge,
        wide.many_classes,
        wide.interrupts,
        tuning.auto_against_numeric,
        tuning.auto_against_search,
        tuning.lasso_path,
        held_out.held_out_classifier,
        held_out.held_out_ridge,
        held_out.held_out_lasso,
        held_out.held_out_text,
        held_out.held_out_awkward,
        streams.one_row,
        streams.chunked,
        streams.predictions,
        streams.one_pass,
        one_pass.shuffled_streams,
        one_pass.ordered_streams,
        one_pass.text_streams,
        one_pass.progressive_streams,
        one_pass.merged_shards,
        resources.start_up,
        resources.memory,
        resources.threads,
        resources.growth,
        cluster.distributed,
    )
}
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, help="some jobs; print only")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="small inputs; print only")
    mode.add_argument("--save", action="store_true", help="with --only, update those jobs' rows")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Peers warn at the loose tolerances that we try first.
    for name in options.only or JOBS:
        results = []
        for result in JOBS[name](options.quick):
            print(report.line(result), flush=True)
            results.append(result)
        if options.save or not (options.quick or options.only):
            report.write(report.save(name, results, JOBS), PAGE)


if __name__ == "__main__":
    main()
