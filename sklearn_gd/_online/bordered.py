"""Learning a chunk with a bordered memory: Newton steps, each solved by conjugate gradients."""

import functools

import numpy as np
from scipy import sparse

from .._curvature.conjugate import solve_by_products
from .._curvature.plans import Plan
from .._curvature.structure import Curvature, Measurement
from .._data import Block
from .._kernels.compiler import Array
from .._kernels.losses import squared
from .._kernels.stream import flattening
from .._kernels.stream_matrix import DAMPING, INTERCEPT_DAMPING, MAX_STEPS, SLIVER, UNSETTLED
from .chunk import Chunk
from .quadratics import Bordered, Completion

# What a solve leaves undone stays in the memory's gradient, for the next call.
_TOLERANCE, _MAX_PRODUCTS = 0.03, 30
# The Newton steps at which the preconditioner is made afresh.
_REFRESH = 0, 5, 15, 35
# A line search gives up after shortening its step so many times.
_MAX_CUTS = 20


def centred_where_full(block: Block, centre: Array) -> tuple[sparse.csr_array, Array]:
    """Sparse rows with the columns that have no gaps centred, and the centre left to apply."""
    X, late = block.X, centre
    full = np.bincount(X.indices[: block.size], minlength=len(centre)) == block.n_rows
    data = X.data.astype(np.float64, copy=False)
    if centre[full].any():
        data, late = data - (centre * full)[X.indices], centre * ~full
    return sparse.csr_array((data, X.indices, X.indptr), X.shape), late


class _Rows:
    """A chunk's centred rows with the intercept's column. Sparse ones stay sparse."""

    def __init__(self, chunk: Chunk, memory: Bordered) -> None:
        block, self._memory, self._one = chunk.block, memory, float(chunk.rule.intercept)
        self._sparse = block.sparse
        if block.sparse:
            self._X, self._late = centred_where_full(block, memory.centre)
        else:
            self._X, self._late = block.X - memory.centre, np.zeros(block.n_features)
        self._transposed = self._X.T

    def scores(self, x: Array) -> Array:
        offset = self._one * x[:, -1] - x[:, :-1] @ self._late
        return (self._X @ x[:, :-1].T + offset).T

    def sums(self, factors: Array) -> Array:
        """factors @ rows"""
        out, totals = np.empty((len(factors), len(self._late) + 1)), factors.sum(axis=1)
        out[:, :-1] = (self._transposed @ factors.T).T if self._sparse else factors @ self._X
        out[:, :-1] -= totals[:, None] * self._late
        out[:, -1] = self._one * totals
        return out

    @functools.cached_property
    def _heavy(self) -> Array:
        heavy = self._memory.heavy
        X = self._X[:, heavy].toarray() if self._sparse else self._X[:, heavy]
        return np.column_stack([X - self._late[heavy], np.full(len(X), self._one)])

    def added_to(self, memory: Bordered, bends: Array) -> Bordered:
        """A memory with the rows' curvature added."""
        heavy, places, late = self._heavy, memory.places, self._late
        rows, diagonal = np.empty(memory.rows.shape), np.empty(memory.diagonal.shape)
        partial = len(memory.heavy) < len(late)
        if partial:
            squares = self._X.power(2) if self._sparse else self._X**2
            mass, first = bends.sum(axis=1, keepdims=True), self.sums(bends)[:, :-1]
            diagonal[:, :-1] = ((squares.T @ bends.T).T - late * (2 * first + mass * late)).clip(0)
        for c, bend in enumerate(bends):
            rooted = heavy * np.sqrt(bend)[:, None]
            block = rooted.T @ rooted
            if partial:
                rows[c] = self.sums(heavy.T * bend)
                rows[c][:, places] = block
            else:
                rows[c] = block
            diagonal[c, places] = block.diagonal()
        rows += memory.rows
        return memory._replace(rows=rows, diagonal=diagonal + memory.diagonal)


def _preconditioner(total: Bordered, ridge: Array) -> Curvature:
    bordered = len(total.heavy) < len(total.centre)
    plan = Plan(total.heavy, 0.0, 1, 1.0, coupled=False, bordered=bordered, scattered=False)
    blocks = total.rows[:, :, total.places] if bordered else total.rows
    return Curvature(Measurement(plan, blocks, total.rows, total.diagonal), ridge, DAMPING)


class _Group:
    """The chunk's loss plus the memory and the penalty, for outputs that share a loss."""

    def __init__(self, chunk: Chunk, rows: _Rows, memory: Bordered, group: slice, x: Array) -> None:
        self.chunk, self.rows, self.memory, self.group = chunk, rows, memory, group
        self.completion, self.penalty = Completion(memory), chunk.penalty(group)
        self.x, self.remembered, self.scores = x, memory.gradient, rows.scores(x)
        self.value, self.slopes, self.bends = chunk.loss_at(self.scores, group)

    def minimise(self) -> Bordered:
        """Move `x` to the minimum, and return the memory with the chunk in it."""
        start, chunk, typical = self.x, self.chunk, self.chunk.typical_loss(self.group)
        # From far up an exponential, Newton steps creep; zero weights may be nearer.
        if not self.value <= 100 * typical * len(chunk.weights):
            self._move(-self.x * (np.arange(self.x.shape[1]) < len(self.memory.centre)))
        for count in range(MAX_STEPS):
            if count == 0 or (count in _REFRESH and chunk.evaluate is not squared):
                total = self.rows.added_to(self.memory, self.bends)
                preconditioner = _preconditioner(total, self._ridge(total))
            before, scores = self.bends, self.scores
            gain = self._descend(preconditioner)
            lapses = before * (self.scores - scores) ** 2 * (2 * self.bends < before)
            sliver = SLIVER * min(self.value / len(chunk.weights) + 0.01 * typical, typical)
            if not gain > 0 or (gain <= sliver * self._slack and lapses.max() <= UNSETTLED * gain):
                break
        if chunk.evaluate is not squared:
            total = self.rows.added_to(self.memory, self.bends)
        if chunk.rule.margins:
            self._flatten(total, start)
        return total._replace(gradient=self.remembered + self.rows.sums(self.slopes))

    def _flatten(self, total: Bordered, start: Array) -> None:
        """Apply `flattening` to each output of a new memory."""
        for c, image in enumerate(self.completion.multiply(start)):
            bend, growth = image @ start[c], image @ (self.x[c] - start[c])
            if factor := flattening(bend, growth, total.diagonal[c, -1]):
                total.rows[c] -= np.outer(factor * image[total.places], image)
                total.diagonal[c] = (total.diagonal[c] - factor * image**2).clip(min=0)

    @property
    def _slack(self) -> float:
        """After a step that gains this many slivers, the next would gain about one."""
        return 1.0 if self.penalty.constrained else 1 / _TOLERANCE

    def _ridge(self, total: Bordered) -> Array:
        rule = self.chunk.rule
        ridge = self.penalty.l2 + DAMPING * total.diagonal.max(axis=0)
        ridge[-1] += INTERCEPT_DAMPING * self.chunk.stiffness(self.group) * rule.weight / rule.rows
        return np.where(ridge > 1e-280, ridge, 1.0)

    def _descend(self, preconditioner: Curvature) -> float:
        """One Newton step on the weights that are free to move. Returns its gain."""
        penalty, x = self.penalty, self.x
        gradient = self.remembered + self.rows.sums(self.slopes) + penalty.l2 * x
        gradient = penalty.least_subgradient(gradient, x)
        free = (x != 0) | (gradient != 0) | (penalty.l1 + penalty.signed == 0)
        shares = self.chunk.shares(self.slopes) if len(x) > 1 else None

        def multiply(step: Array) -> Array:
            moves = self.rows.scores(step)
            if shares is None:
                changes = self.bends * moves
            else:
                changes = shares * self.chunk.weights * (moves - (shares * moves).sum(axis=0))
            product = self.completion.multiply(step) + self.rows.sums(changes)
            return free * (product + preconditioner.ridge * step)

        step, _ = solve_by_products(
            multiply, lambda r: free * preconditioner.solve(r), -gradient, _TOLERANCE, _MAX_PRODUCTS
        )
        # A weight that the penalty or a bound can hold at zero stops there.
        side = np.where(x == 0, -np.sign(gradient), np.sign(x)) * (penalty.l1 + penalty.signed > 0)
        for cut in range(_MAX_CUTS):
            shortened = step / 4**cut
            if gain := self._move(np.where(side * (x + shortened) < 0, -x, shortened)):
                return gain
        return 0.0

    def _move(self, step: Array) -> float:
        """Take a step if it gains anything, and say how much."""
        x, image = self.x + step, self.completion.multiply(step)
        scores = self.rows.scores(x)
        value, slopes, bends = self.chunk.loss_at(scores, self.group)
        gain = self.value - value - np.vdot(step, self.remembered + image / 2)
        gain += (self.penalty.values(self.x) - self.penalty.values(x)).sum()
        if not gain > 0:
            return 0.0
        self.x, self.remembered, self.scores = x, self.remembered + image, scores
        self.value, self.slopes, self.bends = value, slopes, bends
        return float(gain)


def _aged(memory: Bordered, chunk: Chunk, group: slice) -> Bordered:
    """Enough curvature stays to hold each weight where it is."""
    rule, places = chunk.rule, memory.places
    if (left := rule.decay * rule.fresh) == 1:
        return memory
    rows = left * memory.rows
    diagonal = np.maximum(left * memory.diagonal, chunk.stiffness(group) * chunk.terms.floor)
    rows[:, np.arange(len(places)), places] = diagonal[:, places]
    return Bordered(memory.centre, rule.decay * memory.gradient, memory.heavy, rows, diagonal)


def absorb(chunk: Chunk, model: Array, memory: Bordered) -> Bordered:
    """Learn from a chunk, overwriting `model`."""
    rows, parts = _Rows(chunk, memory), []
    model[:, -1] += model[:, :-1] @ memory.centre
    for group in chunk.groups:
        problem = _Group(chunk, rows, _aged(memory.part(group), chunk, group), group, model[group])
        parts.append(problem.minimise())
        model[group] = problem.x
    model[:, -1] -= model[:, :-1] @ memory.centre
    centres, gradient, heavies, own_rows, diagonal = zip(*parts, strict=True)
    arrays = (
        np.concatenate(gradient),
        heavies[0],
        np.concatenate(own_rows),
        np.concatenate(diagonal),
    )
    total = Bordered(centres[0], *arrays)
    return total.recentred(total.mean())
