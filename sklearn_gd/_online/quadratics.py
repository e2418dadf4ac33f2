"""The forms in which a stream remembers earlier rows as a quadratic.

Each is taken at the current model, in coordinates where the intercept is the score at
`centre`. Arrays of a model's width have the intercept last. All are sums over rows, and
none is changed once it is part of a memory.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._curvature.factor import Factor
from .._curvature.structure import own_blocks
from .._kernels import columns, stream_root
from .._kernels.compiler import Array
from .._kernels.stream_matrix import DAMPING

NO_COLUMNS = np.empty(0, np.int64)


class Root(NamedTuple):
    """Least squares, exactly: see `stream_root`. `ballast` was added to the diagonal."""

    centre: Array
    factor: Array
    ballast: Array
    # The weight of the rows.
    mass: float
    # A factor that includes a recent ridge, and that ridge; empty unless a wide model has one.
    preconditioner: Array = np.empty((0, 0))
    ridge: Array = np.empty(0)

    def folded(self, rows: Array) -> "Root":
        """With more rows, given as (column or residual, row)."""
        factor, (size, d) = self.factor.copy(), self.factor.shape
        spare = np.empty(stream_root.root_scratch(size - d, d, False))
        stream_root.fold_rows()(factor, np.array(rows, order="C"), spare)
        return Root(self.centre, factor, self.ballast, self.mass)

    def whole(self) -> "Whole":
        """With one block, which all the outputs share."""
        d = len(self.centre)
        lower, residuals = self.factor[:d], self.factor[d:]
        hessian, gradient = np.zeros((1, d + 1, d + 1)), np.zeros((len(residuals), d + 1))
        hessian[0, :d, :d], hessian[0, d, d] = lower @ lower.T, self.mass
        gradient[:, :d] = -residuals @ lower.T
        return Whole(self.centre, gradient, hessian)


class Whole(NamedTuple):
    """A matrix for each output, or one across all the outputs of a softmax."""

    centre: Array
    gradient: Array
    hessian: Array

    def bordered(self) -> "Bordered":
        """With every column heavy, and no coupling between the outputs."""
        k, width = self.gradient.shape
        matrices = (
            self.hessian if self.hessian.shape[1] == width else own_blocks(self.hessian, width)
        )
        rows = np.broadcast_to(matrices, (k, width, width))
        diagonal = rows.diagonal(axis1=1, axis2=2)
        return Bordered(self.centre, self.gradient, np.arange(width - 1), rows, diagonal)

    def multiply(self, steps: Array) -> Array:
        return (self.hessian @ steps.reshape(len(self.hessian), -1, 1)).reshape(steps.shape)

    def recentred(self, centre: Array) -> "Whole":
        shift, (m, size, _) = np.append(centre - self.centre, 0.0), self.hessian.shape
        parts = self.hessian.reshape(m, size // len(shift), len(shift), -1, len(shift))
        parts = parts - parts[..., -1:] * shift
        parts -= parts[:, :, -1:] * shift[:, None, None]
        gradient = self.gradient - self.gradient[:, -1:] * shift
        return Whole(centre, gradient, parts.reshape(self.hessian.shape))

    def root(self, mass: float) -> Root:
        """For least squares about the mean, where the first block serves every output."""
        d = len(self.centre)
        matrix = self.hessian[0, :d, :d]
        scale = np.sqrt(matrix.diagonal().clip(min=0))
        inverse = np.divide(1, scale, out=np.zeros(d), where=scale > 0)
        values, vectors = np.linalg.eigh(matrix * inverse * inverse[:, None])
        vectors, roots = vectors[:, values > DAMPING], np.sqrt(values[values > DAMPING])
        residuals = -(self.gradient[:, :d] * inverse) @ vectors / roots
        rows = np.vstack([vectors * roots * scale[:, None], residuals])
        empty = Root(self.centre, np.zeros((len(rows), d)), np.zeros(d), mass)
        return empty.folded(rows) if len(roots) else empty


class Bordered(NamedTuple):
    """The rows of the matrix for the heavy columns and the intercept, and its diagonal.

    Two light columns count as related only through the heavy ones. So the heavy columns
    stand for the numbers and common levels of a table, or for the main directions of dense
    data, and with all of them heavy the matrix is whole.
    """

    centre: Array
    gradient: Array
    heavy: Array
    # (output, heavy column, column)
    rows: Array
    diagonal: Array

    @property
    def places(self) -> Array:
        """Where the heavy columns and the intercept stand in a model."""
        return np.append(self.heavy, len(self.centre))

    def bordered(self) -> "Bordered":
        return self

    def part(self, outputs: slice | Array) -> "Bordered":
        fields = self.gradient[outputs], self.heavy, self.rows[outputs], self.diagonal[outputs]
        return Bordered(self.centre, *fields)

    def multiply(self, steps: Array) -> Array:
        return Completion(self).multiply(steps)

    def with_heavy(self, heavy: Array) -> "Bordered":
        if np.array_equal(heavy, self.heavy):
            return self
        places, old_places = np.append(heavy, len(self.centre)), self.places
        rows = self.rows[:, old_places.searchsorted(places)]
        if len(new := np.flatnonzero(~np.isin(places, old_places))):
            for c, factor in enumerate(Completion(self).factors):
                rows[c, new] = factor.solve(self.rows[c][:, places[new]].T) @ self.rows[c]
            rows[:, new, places[new]] = self.diagonal[:, places[new]]
        return self._replace(heavy=heavy, rows=rows)

    def recentred(self, centre: Array) -> "Bordered":
        shift, last = np.append(centre - self.centre, 0.0), self.rows[:, -1]
        diagonal = self.diagonal - shift * (2 * last - shift * last[:, -1:])
        rows = self.rows - self.rows[:, :, -1:] * shift
        rows -= rows[:, -1:] * shift[self.places, None]
        gradient = self.gradient - self.gradient[:, -1:] * shift
        return Bordered(centre, gradient, self.heavy, rows, diagonal.clip(min=0))

    def mean(self) -> Array:
        """Of the columns, weighted by the rows' curvatures."""
        sums = self.rows[:, -1].sum(axis=0)
        return self.centre + sums[:-1] / sums[-1] if sums[-1] > 1e-280 else self.centre

    def separable(self, full: Array) -> "Separable":
        """Only the `full` columns, which hold no zeros, can stay centred."""
        light = self.with_heavy(NO_COLUMNS).recentred(self.mean() * full)
        return Separable(light.centre, light.gradient, light.diagonal)

    def widened(self, places: Array, width: int) -> "Bordered":
        """With columns that have been zero so far; the present ones go to `places`."""
        arrays = (spread(part, places, width) for part in (self.rows, self.diagonal))
        centre, gradient = (
            spread(self.centre, places, width - 1),
            spread(self.gradient, places, width),
        )
        return Bordered(centre, gradient, places[self.heavy], *arrays)


class Separable(NamedTuple):
    """One curvature for each weight. Only columns that hold no zeros have a centre."""

    centre: Array
    gradient: Array
    diagonal: Array

    def bordered(self) -> Bordered:
        rows = np.zeros(self.diagonal.shape)
        rows[:, -1] = self.diagonal[:, -1]
        return Bordered(self.centre, self.gradient, NO_COLUMNS, rows[:, None], self.diagonal)

    def widened(self, places: Array, width: int) -> "Separable":
        arrays = (spread(part, places, width) for part in (self.gradient, self.diagonal))
        return Separable(spread(self.centre, places, width - 1), *arrays)


Quadratic = Root | Whole | Bordered | Separable


def spread(array: Array, places: Array, width: int) -> Array:
    """Zeros of a new width, with the array's last axis at `places`."""
    out, count = np.zeros((*array.shape[:-1], width)), array.shape[-1]
    if array.size:
        flat = np.ascontiguousarray(array).reshape(-1, count)
        columns.spread_columns()(flat, places, out.reshape(-1, width))
    return out


class Completion:
    """The matrix that a `Bordered` stands for: a low-rank part plus a diagonal remainder."""

    def __init__(self, quadratic: Bordered) -> None:
        self.quadratic, self._places = quadratic, quadratic.places

    @functools.cached_property
    def factors(self) -> list[Factor]:
        blocks = self.quadratic.rows[:, :, self._places]
        diagonal = np.einsum("mii->mi", blocks)
        diagonal[diagonal <= 1e-280] = 1.0
        return [Factor(block, DAMPING) for block in blocks]

    @functools.cached_property
    def _regression(self) -> Array:
        """Of each column on the heavy ones."""
        pairs = zip(self.factors, self.quadratic.rows, strict=True)
        regression = np.array([factor.solve(rows.T).T for factor, rows in pairs])
        regression[:, :, self._places] = np.eye(len(self._places))
        return regression

    @functools.cached_property
    def remainder(self) -> Array:
        """The curvature of each column that the heavy ones do not explain."""
        rows, diagonal = self.quadratic.rows, self.quadratic.diagonal
        if rows.shape[1] == rows.shape[2]:
            return np.zeros(diagonal.shape)
        remainder = (diagonal - np.einsum("mhj,mhj->mj", rows, self._regression)).clip(min=0)
        remainder[:, self._places] = 0.0
        return remainder

    def multiply(self, steps: Array) -> Array:
        rows = self.quadratic.rows
        if rows.shape[1] == rows.shape[2]:
            return (rows @ steps[:, :, None])[:, :, 0]
        return ((self._regression @ steps[:, :, None]).mT @ rows)[:, 0] + self.remainder * steps
