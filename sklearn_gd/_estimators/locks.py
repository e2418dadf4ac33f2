"""A lock for each model, kept outside it so that it still pickles and copies."""

import os
import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any

_locks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)  # Their holders do not exist there.


def updating(model: Any) -> AbstractContextManager[Any]:
    """The lock to hold from reading a model's state until its successor is in place."""
    return _locks.get(model) or _locks.setdefault(model, threading.RLock())
