"""Growing a streamed classifier when it meets new classes."""

from typing import NamedTuple

import numpy as np

from .._kernels.compiler import Array
from .._problem.objective import Outputs
from . import forms, rebuild
from .memory import Memory
from .quadratics import Bordered, Quadratic, Root, Separable, Whole


class Growth(NamedTuple):
    """New output c continues old output sources[c], times signs[c].

    A sign of zero marks a new class, for which every row so far was a negative one.
    """

    # The former position of each class, or -1.
    old: Array
    sources: Array
    signs: Array
    outputs: Outputs

    @classmethod
    def of(cls, old: Array, n_outputs: int, outputs: Outputs) -> "Growth":
        if len(old) == 2:
            return cls(old, np.zeros(1, int), np.array([-1.0 if old[1] == 0 else 1.0]), outputs)
        if n_outputs == 1:
            return cls(old, np.zeros_like(old), np.where(old < 0, 0.0, 2.0 * old - 1), outputs)
        return cls(old, np.maximum(old, 0), (old >= 0) * 1.0, outputs)

    def model(self, model: Array, fit_intercept: bool) -> Array:
        grown, fresh = model[self.sources] * self.signs[:, None], self.signs == 0
        if self.outputs.group > 1:
            if len(model) == 1:
                grown /= 2  # The log-odds of two classes are the difference of their scores.
            grown[fresh] = grown[~fresh].mean(axis=0)
        grown[fresh, -1] -= fit_intercept
        return grown

    def memory(self, memory: Memory) -> Memory:
        levels, pools = memory.levels[self.sources], memory.pools
        if self.outputs.group > 1:
            levels[0] = memory.levels[0]
        affordable = rebuild.affordable(len(levels), memory.profile.shape[1])
        return memory._replace(
            levels=levels,
            quadratic=self._quadratic(memory.quadratic),
            pools=pools.regrouped(self.old) if pools and affordable else None,
        )

    def _quadratic(self, old: Quadratic) -> Quadratic:
        sources, signs, group = self.sources, self.signs[:, None], self.outputs.group
        if isinstance(old, Root):
            d = len(old.centre)
            factor = np.vstack([old.factor[:d], old.factor[d:][sources] * signs])
            return Root(old.centre, factor, old.ballast, old.mass)
        kept = old.bordered().part(sources)
        # In a softmax, a class that has not been seen has had little probability.
        shares = np.where(signs == 0, 1 / group, 1.0)
        gradient, rows = kept.gradient * signs, kept.rows * shares[:, :, None]
        if isinstance(old, Separable):
            return Separable(old.centre, gradient, kept.diagonal * shares)
        k, width = gradient.shape
        size = forms.block_size(k, width, group) if isinstance(old, Whole) else 0
        if not size or not isinstance(old, Whole):
            return Bordered(old.centre, gradient, kept.heavy, rows, kept.diagonal * shares)
        return Whole(old.centre, gradient, rows if size == width else self._coupled(old, rows))

    def _coupled(self, old: Whole, blocks: Array) -> Array:
        sources, signs, (k, width, _) = self.sources, self.signs, blocks.shape
        hessian, count = np.zeros((k, width, k, width)), len(old.gradient)
        if len(old.hessian) == 1:
            parts = old.hessian.reshape(count, width, count, width)[sources][:, :, sources]
            hessian += parts * np.multiply.outer(signs, signs)[:, None, :, None]
        for c in np.flatnonzero((signs == 0) | (len(old.hessian) > 1)):
            # The new class is held below the mean of the others.
            contrast = np.where(signs == 0, 0.0, -1 / np.count_nonzero(signs)) * (signs[c] == 0)
            contrast[c] = 1.0
            hessian += np.einsum("a,b,ij->aibj", contrast, contrast, blocks[c])
        return hessian.reshape(1, k * width, k * width)
