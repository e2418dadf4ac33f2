"""What we assume of other libraries, beyond what they promise.

test_kernel_cache.py covers Numba's cache, test_process.py its code generator and its lock,
and test_callbacks.py the hooks of scikit-learn.
"""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from sklearn.callback import ProgressBar
from support import R, run

from sklearn_gd._data import partitions
from sklearn_gd._kernels.compiler import Int, kernel

ROOT = Path(__file__).parents[1]


def imports():
    for path in (ROOT / "sklearn_gd").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")[0]) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield path, node.module.split(".")[0]


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = project["dependencies"] + extras["dask"] + extras["plot"]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    providers = packages_distributions()
    for name in {name for _, name in imports()} - sys.stdlib_module_names:
        assert declared & set(providers[name]), name


def test_numba_is_used_in_one_folder():
    users = {path.parent.name for path, name in imports() if name in ("numba", "llvmlite")}
    assert users == {"backend"}


def test_numba_still_turns_reference_counting_off():
    def allocating():
        def run(n: Int):
            return len([n])

        return run

    with pytest.raises(Exception, match="NRT required"):
        kernel(allocating)()


def test_scikit_learn_still_keeps_callbacks_where_we_look():
    callback = ProgressBar()
    assert list(R().set_callbacks(callback)._skl_callbacks) == [callback]


def test_pandas_still_says_whether_a_frame_has_categories():
    frame = pd.DataFrame({"a": [1], "b": [2.0]})
    assert frame._mgr.any_extension_types is False
    assert frame.astype({"a": "category"})._mgr.any_extension_types is True


@pytest.mark.parametrize(("method", "unordered"), [("disk", True), ("p2p", True), ("tasks", False)])
def test_dask_still_names_its_unordered_shuffles(method, unordered):
    frame = dd.from_pandas(pd.DataFrame({"a": range(8)}), npartitions=2)
    with dask.config.set({"dataframe.shuffle.method": method}):
        for collection in frame.shuffle("a"), frame.shuffle("a").values:
            assert bool(partitions._shuffles(partitions.blocks(collection)[0])) == unordered


def test_a_scipy_with_64_bit_integers():
    script = """
        import ctypes
        import llvmlite.binding, numpy as np
        from support import C, R, base_data

        calls, keep = set(), []

        def widen(name, count, integers):
            # The routine as such a build would have it: it reads all 64 bits of each integer.
            kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)
            narrow = kind(llvmlite.binding.address_of_symbol("sklearn_gd_" + name))

            def wide(*pointers):
                values = [ctypes.c_int64.from_address(pointers[i]).value for i in integers]
                calls.add((name, all(0 <= value < 2**31 for value in values)))
                narrow(*pointers)

            keep.append(kind(wide))
            address = ctypes.cast(keep[-1], ctypes.c_void_p).value
            llvmlite.binding.add_symbol("sklearn_gd_" + name, address)

        widen("dpotrf", 5, [1, 3, 4])
        widen("dsyrk", 10, [2, 3, 6, 9])
        widen("dtpqrt", 12, [0, 1, 2, 3, 5, 7, 9])
        widen("dtpmqrt", 17, [2, 3, 4, 5, 6, 8, 10, 12, 14])
        X, y = base_data(d=300)
        exact = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0][:-1]
        assert np.allclose(R().partial_fit(X, y).coef_, exact)
        X, labels = X[:, :40], X[:, 0] > 0
        assert C(alpha=1e-4).partial_fit(X, labels).score(X, labels) > 0.95
        assert calls == {(name, True) for name in ("dpotrf", "dsyrk", "dtpqrt", "dtpmqrt")}, calls
    """
    run(script)
