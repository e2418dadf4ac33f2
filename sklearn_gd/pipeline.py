"""A Pipeline that can learn from a stream."""

import copy
from typing import Any, Self

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ._estimators.base import BaseGD


def _learns(name: str, step: Any) -> bool:
    """Whether a step learns from each chunk; an error if it must but cannot."""
    if step is None or isinstance(step, str | FrozenEstimator):
        return False
    if hasattr(step, "partial_fit"):
        return True
    if isinstance(step, Pipeline):
        advice = "Make it a StreamingPipeline, or fit it"
    elif not get_tags(step).requires_fit:
        return False
    else:
        advice = "Replace it with a stateless step such as HashingVectorizer, or fit it"
    raise TypeError(
        f"The step {name!r} ({type(step).__name__}) has no partial_fit. {advice} on a sample "
        "and wrap it in sklearn.frozen.FrozenEstimator."
    )


class StreamingPipeline(Pipeline):
    """A Pipeline with `partial_fit`.

    Each step that has `partial_fit` is updated. Stateless steps, such as
    HashingVectorizer, and steps in a FrozenEstimator only transform.

    Parameters
    ----------
    steps : list of (str, estimator)
        As in Pipeline.
    transform_input : list of str, default=None
        As in Pipeline; for `fit` only.
    memory : str or joblib.Memory, default=None
        As in Pipeline; for `fit` only.
    verbose : bool, default=False
        As in Pipeline; for `fit` only.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import HashingVectorizer
    >>> from sklearn_gd import GDLinearClassifier, StreamingPipeline
    >>> pipe = StreamingPipeline([("words", HashingVectorizer()), ("gd", GDLinearClassifier())])
    >>> pipe = pipe.partial_fit(["a fine film", "a dull film"], ["good", "bad"])
    >>> pipe.predict(["dull"]).tolist()
    ['bad']
    """

    def partial_fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Pass a chunk through the steps, updating each one that learns.

        If a step fails, the earlier ones are put back as they were.

        Parameters
        ----------
        X : iterable
            The chunk, as the first step takes it.
        y : array-like, default=None
            Its targets.
        **params : dict
            ``step__name`` goes to that step's `partial_fit`. A plain name, such as
            `classes` or `sample_weight`, goes to the last step's.

        Returns
        -------
        self : object
            The updated pipeline.
        """
        learners = {name: step for name, step in self.steps if _learns(name, step)}
        last = self.steps[-1][0]
        routed: dict[str, dict[str, Any]] = {name: {} for name in learners}
        for key, value in params.items():
            name, parameter = key.split("__", 1) if "__" in key else (last, key)
            if name not in routed:
                raise ValueError(
                    f"{key!r} is for the step {name!r}, but the steps that learn are "
                    f"{list(routed)}."
                )
            routed[name][parameter] = value
        if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0 and self.__sklearn_is_fitted__():
            return self

        saved = _save(self)
        try:
            for name, step in self.steps:
                if name in learners:
                    step.partial_fit(X, y, **routed[name])
                if name != last and step is not None and not isinstance(step, str):
                    X = step.transform(X)
        except BaseException:
            for step, attributes in saved:
                vars(step).clear()
                vars(step).update(attributes)
            raise
        return self


def _save(pipeline: Pipeline) -> list[tuple[Any, dict[str, Any]]]:
    """The attributes of each step that could be damaged by a failed update."""
    saved = []
    for name, step in pipeline.steps:
        if isinstance(step, StreamingPipeline):
            saved += _save(step)
        elif _learns(name, step) and not isinstance(step, BaseGD):
            saved.append((step, copy.deepcopy(vars(step))))
    return saved
