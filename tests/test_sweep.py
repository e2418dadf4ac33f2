"""The quick part of the sweep. `python tests/sweep.py 0 2000` runs all of it."""

import sweep

SEEDS = 100


def test_random_problems_keep_every_promise():
    verdicts = [sweep.judge(seed) for seed in range(SEEDS)]
    report = "\n".join(line for verdict in verdicts for line in sweep.lines(verdict))
    # A fit below the oracle's J is right, but was not judged; it counts as a warning does.
    assert all(v.findings.keys() <= {"warning", "oracle beaten"} for v in verdicts), report
    assert sum(bool(v.findings) for v in verdicts) <= sweep.WARNING_SHARE * SEEDS, report
