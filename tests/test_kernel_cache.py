"""The kernel cache saves time, and is never why a fit fails or is wrong."""

import os
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest
from support import run

import sklearn_gd
from sklearn_gd._kernels.backend import cache
from sklearn_gd._kernels.compiler import Real, kernel


def scaled(factor):
    def run(x: Real):
        return factor * x

    return run


def triple(capsys):
    """Compile a kernel as a new process would, check it, and say what the cache did."""
    assert kernel(scaled)("", 3.0)(2.0) == 6.0
    return [line.split()[2] for line in capsys.readouterr().out.splitlines()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "DEBUG_CACHE", 1)
    return tmp_path / "sklearn_gd_kernels"


def test_a_kernel_is_saved_once_and_then_loaded(folder, capsys):
    assert [triple(capsys), triple(capsys)] == [["saved"], ["loaded"]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(np.float64(3).tobytes(), np.float64(4).tobytes()),
    ],
    ids=["empty", "cut off", "other code"],
)
def test_a_damaged_file_is_replaced(folder, capsys, damage):
    triple(capsys)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [triple(capsys), triple(capsys)] == [["saved"], ["loaded"]]


def test_a_failed_write_leaves_nothing(folder, capsys, monkeypatch):
    def fill_the_disk(path, data):
        path.touch()
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert triple(capsys) == list(folder.iterdir()) == []


def test_no_writable_folder(folder, capsys):
    folder.touch()  # A file in the place of the folder stops even root from writing.
    assert triple(capsys) == []


def test_a_read_only_cache_is_used(folder, capsys, monkeypatch):
    def refuse(path):
        raise PermissionError

    triple(capsys)
    monkeypatch.setattr(os, "utime", refuse)
    assert triple(capsys) == ["loaded"]


def test_processors_and_versions_are_kept_apart(folder, capsys, monkeypatch):
    triple(capsys)
    codegen = type(kernel(scaled)("", 3.0).targetctx.codegen())
    capsys.readouterr()
    for change in (codegen, "_get_host_cpu_name", lambda self: "other"), (cache, "_VERSIONS", ()):
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(*change)
            assert triple(capsys) == ["saved"]
    assert triple(capsys) == ["loaded"]
    assert len(list(folder.iterdir())) == 3


def test_the_files_unused_for_longest_make_room(folder, capsys):
    triple(capsys)
    (used,) = folder.iterdir()
    os.utime(used, (0, 0))
    with open(folder / "old", "wb") as old:
        old.truncate(cache.MAX_BYTES)
    os.utime(folder / "old", (1, 1))
    triple(capsys)
    kernel(scaled)("", 4.0)
    assert used.exists()
    assert sum(path.stat().st_size for path in folder.iterdir()) <= cache.MAX_BYTES


def test_a_changed_package_gets_new_kernels_and_stays_clean(tmp_path):
    script = """
        import sys
        sys.path.insert(0, "{}")
        from sklearn_gd import GDLinearRegressor
        print("coef", GDLinearRegressor(eta=1.0, tol=None, max_iter=1).fit([[0.5]], [4.0]).coef_)
    """
    package, home = tmp_path / "site" / "sklearn_gd", tmp_path / "home"
    source = Path(sklearn_gd.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    installed = set(package.rglob("*"))
    options = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], home)
    options.update(NUMBA_DEBUG_CACHE=1, NUMBA_CACHE_DIR="")

    def from_zip():
        shutil.make_archive(tmp_path / "site", "zip", package.parent)
        return run(script.format("site.zip"), tmp_path, **options)

    assert "data saved" in run(script.format("site"), tmp_path, **options)
    added = {path for path in package.rglob("*") if path.is_file()} - installed
    assert {path.suffix for path in added} <= {".pyc"}
    # Where the package lies makes no difference, so a cache can be built ahead.
    moved = from_zip()
    assert "data saved" not in moved
    assert "coef [2.]" in moved
    losses = package / "_kernels" / "losses.py"
    losses.write_text(
        losses.read_text().replace("(z - y), z - y, 1.0", "(z - y), (z - y) / 2, 1.0")
    )
    assert "coef [1.]" in from_zip()
