"""A Pipeline that can learn from a stream."""

import copy
from collections.abc import Iterator, Sized
from typing import Any, Self

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from ._estimators.base import BaseGD
from ._estimators.locks import updating

# Whatever rows these are fitted on, they only change the units of the columns.
_SCALERS = MaxAbsScaler, MinMaxScaler, StandardScaler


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

    A model in the automatic mode remembers its earlier rows, so its columns must keep
    their meaning. A scaler before it learns from the first chunk only, and any other
    step that learns is refused.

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
            `classes` or `sample_weight`, goes to the last step's. With metadata
            routing, all but `classes` go to the steps that request them.

        Returns
        -------
        self : object
            The updated pipeline.
        """
        if not isinstance(X, Sized) and not hasattr(X, "shape"):
            X = list(X)  # Each step that learns reads the chunk twice.
        with updating(self):
            learners = dict(_learners(self))
            held = _held_still(learners)
            # Our own models need no copy: a failure leaves them as they were.
            saved = [
                (step, copy.deepcopy(vars(step)))
                for step in learners.values()
                if step not in held and not isinstance(step, BaseGD)
            ]
            try:
                self._update(X, y, params, held)
            except BaseException:
                for step, attributes in saved:
                    vars(step).clear()
                    vars(step).update(attributes)
                raise
        return self

    def _update(self, X: Any, y: Any, params: dict[str, Any], held: list[Any]) -> None:
        routed = self._route(params)
        if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0 and self.__sklearn_is_fitted__():
            return
        for name, step in self.steps:
            if name not in routed:
                continue
            if isinstance(step, StreamingPipeline):
                step._update(X, y, routed[name]["partial_fit"], held)
            elif _learns(name, step) and step not in held:
                step.partial_fit(X, y, **routed[name]["partial_fit"])
            if name != self.steps[-1][0]:
                X = step.transform(X, **routed[name]["transform"])

    def _route(self, params: dict[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
        """The keywords for each method of each step that is not passed over."""
        steps = {name: step for name, step in self.steps if step not in (None, "passthrough")}
        routed: dict[str, Any] = {name: {"partial_fit": {}, "transform": {}} for name in steps}
        if get_config()["enable_metadata_routing"]:
            metadata = {key: value for key, value in params.items() if key != "classes"}
            params = {key: value for key, value in params.items() if key == "classes"}
            requested = process_routing(self, "partial_fit", **metadata)
            for name, methods in routed.items():
                for method, keywords in methods.items():
                    keywords.update(requested[name].get(method, {}))
        for key, value in params.items():
            name, parameter = key.split("__", 1) if "__" in key else (self.steps[-1][0], key)
            if not _learns(name, steps.get(name)):
                learners = [name for name, step in steps.items() if _learns(name, step)]
                raise ValueError(
                    f"{key!r} is for the step {name!r}, but the steps that learn are {learners}."
                )
            routed[name]["partial_fit"][parameter] = value
        return routed

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the routes of a Pipeline, and those of `partial_fit`.

        Returns
        -------
        MetadataRouter
            The routing information.
        """
        router = super().get_metadata_routing()
        for name, route in router:
            step = self.named_steps.get(name)
            if hasattr(step, "partial_fit") and not isinstance(step, FrozenEstimator):
                route.mapping.add(caller="partial_fit", callee="partial_fit")
            if step is not None and name != self.steps[-1][0]:
                route.mapping.add(caller="partial_fit", callee="transform")
        return router


def _learners(pipeline: Pipeline, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The steps that learn, with those of nested pipelines in their place."""
    for name, step in pipeline.steps:
        if isinstance(step, StreamingPipeline):
            yield from _learners(step, f"{prefix}{name}__")
        elif _learns(name, step):
            yield prefix + name, step


def _has_state(step: Any) -> bool:
    """HashingVectorizer has `partial_fit`, but learns nothing."""
    return not isinstance(step, BaseEstimator) or get_tags(step).requires_fit


def _held_still(learners: dict[str, Any]) -> list[Any]:
    """The steps that must learn no more, as an automatic model has met their output."""
    earlier = [(name, step) for name, step in list(learners.items())[:-1] if _has_state(step)]
    if not earlier:
        return []
    model = list(learners.values())[-1]
    # The model may be wrapped, as in MultiOutputRegressor.
    inner = [model, *vars(model).values()]
    if not any(
        isinstance(candidate, BaseGD) and candidate._settings(True).automatic for candidate in inner
    ):
        return []
    for name, step in earlier:
        if not isinstance(step, _SCALERS) or getattr(step, "clip", False):
            raise TypeError(
                f"The step {name!r} ({type(step).__name__}) would keep changing the columns that "
                "the automatic mode remembers. Fit it on a sample and wrap it in "
                "sklearn.frozen.FrozenEstimator, or set eta for the classic mode."
            )
    return [step for _, step in earlier] if hasattr(model, "n_features_in_") else []
