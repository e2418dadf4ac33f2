"""Telling Dask collections from other input."""

import sys
from typing import Any


def is_dask(X: Any) -> bool:
    """Whether X is a Dask collection, without importing Dask."""
    dask = sys.modules.get("dask")
    # The method alone proves nothing: an xarray has it even if NumPy holds its numbers.
    return hasattr(type(X), "__dask_graph__") and dask is not None and dask.is_dask_collection(X)
