"""How each estimator's targets map to the outputs of a model, and back.

An encoding is immutable and holds plain values, which are saved with the model. It
is built from a `survey` of each partition of y, or from the first chunk of a stream.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._data import Block
from .._kernels.compiler import Array
from .._problem.settings import Settings
from .validation import targets


class RealEncoding(NamedTuple):
    """One output for each column of y."""

    n_columns: int
    # Whether y was a vector.
    flat: bool

    @property
    def labelled(self) -> bool:
        return False

    @staticmethod
    def survey(settings: Settings, X: Any, y: Array, weights: Array) -> Any:
        return y.shape[1:]

    @classmethod
    def of(cls, settings: Settings, surveys: list[Any], declared: Any = None) -> "RealEncoding":
        return cls(surveys[0][0], False) if surveys[0] else cls(1, True)

    def require_complete(self, settings: Settings) -> None:
        """Any targets can be fitted."""

    def block(self, settings: Settings, X: Any, y: Array, weights: Array) -> Block:
        values = targets.real_targets(y, settings)
        targets.require_columns(values, self.n_columns)
        return Block(X, values, weights)

    def chunk(
        self, settings: Settings, X: Any, y: Array, weights: Array, declared: Any
    ) -> tuple["RealEncoding", Block]:
        return self, self.block(settings, X, y, weights)

    def attributes(self, model: Array) -> dict[str, Any]:
        """`coef_` and `intercept_`, shaped as in LinearRegression."""
        if self.flat:
            return {"coef_": model[0, :-1], "intercept_": model[0, -1]}
        return {"coef_": np.ascontiguousarray(model[:, :-1]), "intercept_": model[:, -1].copy()}


class LabelEncoding(NamedTuple):
    """One output for two classes, and otherwise one for each class or each label."""

    classes: Array
    # The dtype of a multilabel y; empty if each row has one class.
    indicator: str
    # Whether a stream's classes were given in advance.
    declared: bool
    # Each class's summed sample weight, counted for class_weight="balanced" only.
    totals: Array

    @property
    def n_columns(self) -> int:
        return len(self.classes)

    @property
    def labelled(self) -> bool:
        return not self.indicator

    @staticmethod
    def survey(settings: Settings, X: Any, y: Array, weights: Array) -> Any:
        y = targets.as_labels(y)
        if y.ndim == 2:
            return LabelEncoding(np.arange(y.shape[1]), y.dtype.str, False, np.zeros(0))
        classes = targets.distinct_labels(y)
        found = LabelEncoding(classes, "", False, np.zeros(len(classes)))
        if settings.class_weight == "balanced":
            return found._counting(targets.class_indices(y, classes), weights)
        return found

    @classmethod
    def of(cls, settings: Settings, surveys: list[Any], declared: Any = None) -> "LabelEncoding":
        encoding = surveys[0]
        if encoding.indicator:
            return encoding
        if declared is not None:
            classes = targets.distinct_labels(np.ravel(declared))
            return cls(classes, "", True, np.zeros(len(classes)))
        return functools.reduce(cls.joined, surveys)

    def joined(self, other: "LabelEncoding") -> "LabelEncoding":
        """For the rows of both."""
        both = self._with(other.classes)
        both.totals[targets.class_indices(other.classes, both.classes).astype(int)] += other.totals
        return both._replace(declared=self.declared and other.declared)

    def require_complete(self, settings: Settings) -> None:
        """Check classes to which no more will be added."""
        if self.n_columns < 2:
            raise ValueError(
                "A classifier needs at least 2 classes, but y has only 1 class: "
                f"{self.classes.tolist()}."
            )
        if self.labelled:
            targets.check_class_weight(settings.class_weight, self.classes)

    def _with(self, labels: Array) -> "LabelEncoding":
        classes = targets.merge_labels(self.classes, labels)
        totals = np.zeros(len(classes))
        totals[targets.class_indices(self.classes, classes).astype(int)] = self.totals
        return self._replace(classes=classes, totals=totals)

    def _declaring(self, classes: Array) -> "LabelEncoding":
        known, given = set(self.classes.tolist()), set(classes.tolist())
        if self.declared and given == known:
            return self
        if self.declared or not given >= known:
            raise ValueError(
                f"classes={classes.tolist()} is not the same as on earlier calls to partial_fit, "
                f"which had {self.classes.tolist()}."
            )
        return self._with(classes)._replace(declared=True)

    def _counting(self, indices: Array, weights: Array) -> "LabelEncoding":
        counts = np.bincount(indices.astype(int), weights if len(weights) else None, self.n_columns)
        return self._replace(totals=self.totals + counts)

    def _weighted(self, settings: Settings, X: Any, indices: Array, weights: Array) -> Block:
        if settings.class_weight is not None:
            factors = targets.class_factors(settings.class_weight, self.classes, self.totals)
            weights = factors[indices.astype(int)] * (weights if len(weights) else 1.0)
        return Block(X, indices[:, None], weights, True)

    def block(self, settings: Settings, X: Any, y: Array, weights: Array) -> Block:
        y = targets.as_labels(y, warn=False)
        targets.require_columns(y, 1 if self.labelled else self.n_columns)
        if self.labelled:
            indices = targets.class_indices(y, self.classes)
            targets.refuse_strangers(y, indices, self.classes)
            return self._weighted(settings, X, indices, weights)
        if settings.class_weight is not None:
            raise ValueError(
                f"class_weight={settings.class_weight!r} is not defined for multilabel targets; "
                "it must be None. Pass sample_weight instead."
            )
        return Block(X, np.ascontiguousarray(np.where(y != 0, 1.0, -1.0)), weights)

    def chunk(
        self, settings: Settings, X: Any, y: Array, weights: Array, declared: Any
    ) -> tuple["LabelEncoding", Block]:
        """Like `block`, but new labels grow the encoding, unless classes were declared."""
        if y.ndim != 1:
            y = targets.as_labels(y)
        if self.indicator or y.ndim != 1:
            return self, self.block(settings, X, y, weights)
        encoding = self if declared is None else self._declaring(np.ravel(declared))
        indices = targets.class_indices(y, encoding.classes)
        if (indices.item() if len(y) == 1 else indices.min()) < 0:
            if encoding.declared:
                targets.refuse_strangers(y, indices, encoding.classes)
            encoding = self._with(targets.distinct_labels(y))
            indices = targets.class_indices(y, encoding.classes)
        if settings.class_weight == "balanced":
            encoding = encoding._counting(indices, weights)
        return encoding, encoding._weighted(settings, X, indices, weights)

    def positions(self, grown: "LabelEncoding") -> Array:
        """Where each class of a grown encoding stands in this one; -1 if it is new."""
        return targets.class_indices(grown.classes, self.classes).astype(int)

    def attributes(self, model: Array) -> dict[str, Any]:
        """`coef_`, `intercept_` and `classes_`, shaped as in LogisticRegression."""
        coef = np.ascontiguousarray(model[:, :-1])
        return {"coef_": coef, "intercept_": model[:, -1].copy(), "classes_": self.classes}


Encoding = RealEncoding | LabelEncoding
