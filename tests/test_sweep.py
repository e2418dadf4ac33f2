"""The quick part of the sweep. `python tests/sweep.py 0 2000` runs all of it."""

import pytest
import sweep

SEEDS = 150


@pytest.mark.parametrize("start", [0, SEEDS])
def test_random_problems_keep_every_promise(start):
    verdicts = [sweep.judge(seed) for seed in range(start, start + SEEDS)]
    report = "\n".join(line for verdict in verdicts for line in sweep.lines(verdict))
    assert all(verdict.findings.keys() <= {"warning"} for verdict in verdicts), report
    assert sum(bool(v.findings) for v in verdicts) <= sweep.WARNING_SHARE * SEEDS, report
