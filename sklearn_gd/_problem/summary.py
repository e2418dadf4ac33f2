"""Squared error as a closed form, so that steps need no passes over the rows."""

import numpy as np

from .._data.scatter import scatter_sums
from .._kernels.compiler import Array
from .objective import NotFiniteError, Objective, Sums, useful_variance

# A loss may be this many times smaller than the terms from which it is summed.
_MAX_CANCELLATION = 1e3


class Summary:
    """The moments of X, its curvature, and `Sums` in centred coordinates, from one pass."""

    def __init__(self, objective: Objective) -> None:
        d, columns = objective.data.n_features, objective.outputs.columns
        size = d + 1 + len(columns)
        (scatter,) = objective.data.total(
            scatter_sums, columns, effort=2 + size / 12, result_size=size**2
        )
        self._weight, self._fit_intercept = scatter.weight, objective.settings.fit_intercept
        products, self._squares = scatter.matrix / self._weight, scatter.squares / self._weight
        if not np.isfinite(products).all():
            raise NotFiniteError
        # The vector (x, 1, targets) is measured from `_origin`.
        self._origin = scatter.mean * self._fit_intercept
        self._origin[d] = 0.0
        if self._fit_intercept:
            products[d, d] = 1.0
        else:
            products += np.multiply.outer(scatter.mean, scatter.mean)
            self._squares += scatter.mean**2
        centre = self._origin[:d]
        self.moments = centre, useful_variance(centre, products.diagonal()[:d])
        self.curvature, self._cross = products[: d + 1, : d + 1], products[d + 1 :, : d + 1]
        self._target_squares = products.diagonal()[d + 1 :]
        self._first_column = columns[0]

    def sums(self, model: Array, columns: Array) -> Sums | None:
        """As a pass would find them; None if rounding would take too many digits."""
        width, outputs = model.shape[1], columns - self._first_column
        moved, cross = model.copy(), self._cross[outputs]
        moved[:, -1] -= self._origin[width + outputs]
        gradient = moved @ self.curvature - cross
        errors = np.vecdot(gradient - cross, moved) + self._target_squares[outputs]
        terms = moved**2 @ self._squares[:width] + self._squares[width + outputs]
        if not (terms <= _MAX_CANCELLATION * errors).all():
            return None
        gradient[:, -1] *= self._fit_intercept
        return Sums(errors / 2, errors / 2, errors, gradient, self._weight)
