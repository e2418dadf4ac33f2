"""The only use of scikit-learn's callback hooks, which are still experimental."""

from collections.abc import Callable
from typing import Any

from sklearn.callback import with_callbacks

from .._kernels.compiler import Array

Observer = Callable[[Array], bool]


def run_observed(
    estimator: Any,
    solve: Callable[[Observer | None], dict[str, Any]],
    describe: Callable[[Array], dict[str, Any]],
    n_iterations: int,
    X: Any,
    y: Any,
    sample_weight: Any,
) -> dict[str, Any]:
    """Run `solve` as a fit task with one subtask for each iteration it reports.

    `solve` returns the fitted attributes; `describe` gives those of a model on the way.
    """
    # The hooks cost more than a small epoch, so an unwatched fit skips them.
    if not getattr(estimator, "_skl_callbacks", None):
        return solve(None)
    metadata = None if sample_weight is None else {"sample_weight": sample_weight}
    given = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}

    @with_callbacks
    def run(estimator: Any) -> dict[str, Any]:
        root = estimator._init_callback_context(max_subtasks=n_iterations)
        root.call_on_fit_task_begin(**given)
        previous: Callable[[], dict[str, Any]] | None = None

        def observe(model: Array) -> bool:
            nonlocal previous
            # Only a finished iteration is known to exist, so both hooks run at its end.
            task = root.subcontext(task_name="iteration")
            task.call_on_fit_task_begin(**given, reconstruction_attributes=previous)
            previous = lambda: describe(model)  # noqa: E731
            return task.call_on_fit_task_end(**given, reconstruction_attributes=previous)

        fitted = solve(observe)
        root.call_on_fit_task_end(**given, reconstruction_attributes=fitted)
        return fitted

    return run(estimator)
