import os

os.environ["MPLBACKEND"] = "Agg"
os.environ["SCIPY_ARRAY_API"] = "1"  # Without it, check_estimator skips a check.

from threadpoolctl import threadpool_limits


def pytest_sessionstart(session):
    """Parallel workers fill the cores already."""
    if hasattr(session.config, "workerinput"):
        import scipy.linalg  # noqa: F401

        threadpool_limits(1)
