"""The only use of scikit-learn's callback hooks, which are still experimental."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.callback import with_callbacks
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from .._kernels.compiler import Array

Observer = Callable[[Array], bool]


class Hooks(NamedTuple):
    """What the callbacks are told of a fit's arguments, as a task begins and as it ends."""

    begin: dict[str, Any]
    end: dict[str, Any]

    @classmethod
    def of(
        cls, estimator: Any, X: Any, y: Any, fit_arguments: dict[str, Any], others: dict[str, Any]
    ) -> "Hooks":
        """`own` is the metadata that `fit` names, and `others` is for callbacks alone."""
        fit_arguments = {name: value for name, value in fit_arguments.items() if value is not None}
        # An estimator routes to its callbacks from scikit-learn 1.10 on.
        if get_config()["enable_metadata_routing"] and isinstance(
            estimator.get_metadata_routing(), MetadataRouter
        ):
            routed = process_routing(estimator, "fit", **fit_arguments, **others).callback
            begin, end = routed.on_fit_task_begin, routed.on_fit_task_end
        elif others:
            raise TypeError(
                f"{type(estimator).__name__}.fit got unexpected keyword arguments: "
                f"{sorted(others)}. Metadata for callbacks needs scikit-learn 1.10 or later, and "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        else:
            begin = end = (
                {"sample_weight": fit_arguments["sample_weight"]}
                if "sample_weight" in fit_arguments
                else {}
            )
        given = {"estimator": estimator, "X": X, "y": y}
        return cls({**given, "metadata": begin or None}, {**given, "metadata": end or None})


def run_observed(
    estimator: Any,
    solve: Callable[[Observer | None], dict[str, Any]],
    describe: Callable[[Array, int], dict[str, Any]],
    n_iterations: int,
    hooks: Hooks,
) -> dict[str, Any]:
    """Run `solve` as a fit task with one subtask for each iteration it reports.

    `solve` returns the fitted attributes; `describe` gives those of a model on the way,
    after a number of iterations.
    """
    # The hooks cost more than a small epoch, so an unwatched fit skips them.
    if not getattr(estimator, "_skl_callbacks", None):
        return solve(None)

    @with_callbacks
    def run(estimator: Any) -> dict[str, Any]:
        root = estimator._init_callback_context(max_subtasks=n_iterations)
        root.call_on_fit_task_begin(**hooks.begin)
        previous: Callable[[], dict[str, Any]] | None = None

        def observe(model: Array) -> bool:
            nonlocal previous
            # Only a finished iteration is known to exist, so both hooks run at its end.
            task = root.subcontext(task_name="iteration")
            task.call_on_fit_task_begin(**hooks.begin, reconstruction_attributes=previous)
            previous = functools.partial(describe, model, task.task_id + 1)
            return task.call_on_fit_task_end(**hooks.end, reconstruction_attributes=previous)

        fitted = solve(observe)
        root.call_on_fit_task_end(**hooks.end, reconstruction_attributes=fitted)
        return fitted

    return run(estimator)
