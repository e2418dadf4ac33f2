"""The automatic stream: each chunk minimises its loss plus a memory of earlier rows."""

import math
from collections.abc import Callable

import numpy as np

from .._data import Block, InMemory
from .._data.block import NO_VECTOR
from .._data.threads import serial_blas
from .._kernels import stream
from .._kernels.compiler import Array
from .._problem.objective import NotFiniteError, Objective, Outputs, loss_shape
from .._problem.settings import Settings
from . import columns, evidence, forms, rebuild
from .absorb import absorb
from .chunk import Chunk
from .handover import resumed
from .memory import Choice, Fitted, Memory, Tally
from .pools import MARGIN_LOSSES, Pools
from .quadratics import Bordered, Quadratic, Root, Separable, Whole

# A longer chunk is learned in pieces: of so many rows, scores and multiply-adds at most. That
# bounds the scratch space, and the wait after Ctrl-C.
_PIECE_ROWS, _PIECE_SCORES, _PIECE_WORK, _FEWEST_ROWS = 4096, 2**20, 2**33, 64
# Below so many multiply-adds, BLAS starts no threads anyway.
_SMALL_WORK = 2**22
# A chunk is learned again, at most so often, while the choice of alpha moves by this factor.
_MAX_CHOICES, _SETTLED = 3, 1.6
# The rows from which the first centre is taken.
_CENTRE_ROWS = 255
# The curvature of the first share s of the rows counts s ** _STALENESS if the loss has a kink,
# as it was rounded more widely then.
_STALENESS = 0.5
# In rows: it keeps a classifier's intercepts finite while some class has not been seen.
_INTERCEPT_RIDGE = 0.02
# By so many rows, an outlier among the first can be told, and unlearned through the pools.
_TELLING_ROWS = 64
# See `Rule.prior`. Steps for each weight take related columns for independent evidence.
_PRIOR, _SEPARABLE_PRIOR = 0.1, 1.0
_TYPICAL = stream.Terms._fields.index("typical")


class Stream:
    """The automatic update for fixed settings and outputs. It holds no state."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self.settings, self.outputs = settings, outputs
        self._shapes = np.tile(loss_shape(settings), (len(outputs.columns), 1))
        self._decay = 0.5 ** (1 / settings.half_life) if settings.half_life else 1.0
        self._staleness = _STALENESS * settings.loss.kinked
        self._margins = outputs.evaluate in MARGIN_LOSSES

    def update(
        self, block: Block, model: Array, memory: Memory | Fitted | None, seed: Callable[[], int]
    ) -> tuple[Array, Memory, float]:
        """Learn from rows with positive weights, overwriting `model`.

        Returns the model, a new memory, and the rows' summed loss beforehand.
        """
        before, n = None, block.n_rows
        if memory is None:
            before, memory = self._loss(block, model), self._begin(block, model)
        elif isinstance(memory, Fitted):
            memory = resumed(memory, self.outputs, block.n_features, block.sparse)
        if self.settings.chooses_alpha and memory.choice is None:
            free = self.settings.penalty_scale is None
            memory = memory._replace(choice=evidence.first_choice(block.total_weight() / n, free))
        row_work = model.size * model.shape[1]
        if n <= _PIECE_ROWS and row_work * (n + model.size) < _SMALL_WORK:
            memory, loss = self._learn_piece(block, model, memory)
            return model, memory, loss if before is None else before
        pieces = self._pieces(block, memory)
        if before is None and len(pieces) > 1:
            before = self._loss(block, model)
        with serial_blas():
            for rows in pieces:
                piece = block.take(rows) if len(pieces) > 1 else block
                memory, loss = self._learn_piece(piece, model, memory)
        return model, memory, loss if before is None else before

    def penalty(self, memory: Memory, n_features: int) -> tuple[float, Array | None]:
        """The alpha and the scales that a memory's model was learned with."""
        settings, choice = self.settings, memory.choice
        if not settings.chooses_alpha or choice is None:
            return settings.alpha, settings.penalty_scale
        alpha = choice.strength / memory.tally.weight
        if not choice.robust or settings.penalty_scale is not None:
            return alpha, self._scales(choice)
        own = np.empty(memory.profile.shape[1])
        stream.robust_scales()(memory.profile, memory.tally.seen, settings.fit_intercept, own)
        if memory.columns is None:
            return alpha, own
        scales = np.ones(n_features)
        scales[memory.columns[:-1]] = own
        return alpha, scales

    def _scales(self, choice: Choice | None) -> Array | None:
        given = self.settings.penalty_scale
        return choice.scales if given is None and choice else given

    def _pieces(self, block: Block, memory: Memory) -> list[Array]:
        k, d, n = len(self.outputs.columns), block.n_features, block.n_rows
        quadratic, length = memory.quadratic, _PIECE_ROWS
        if isinstance(quadratic, Root):
            length = _PIECE_WORK // (d * (d + k))
        elif isinstance(quadratic, Whole):
            length = _PIECE_WORK // quadratic.hessian.size
        count = -(-n // max(min(length, _PIECE_ROWS, _PIECE_SCORES // k), _FEWEST_ROWS))
        if self._decay < 1:
            return np.array_split(np.arange(n), count)
        # Each piece is a sample of the whole chunk, so the order within it does not matter.
        return [np.arange(first, n, count) for first in range(count)]

    @np.errstate(all="ignore")
    def _loss(self, block: Block, model: Array) -> float:
        objective = Objective(InMemory(block, self.settings.n_jobs), self.settings, self.outputs)
        sums = objective.sums_at(model[None])
        return float(sums.loss.sum() * sums.weight)

    @np.errstate(all="ignore")
    def _begin(self, block: Block, model: Array) -> Memory:
        """Starting near the first rows keeps offsets in X and y from costing digits."""
        settings, k, d = self.settings, len(model), block.n_features
        if settings.fit_intercept and not block.labelled:
            mean = np.average(block.y, axis=0, weights=block.weights_of(slice(None)))
            model[:, -1] = np.log(np.where(mean > 0, mean, 1.0)) if settings.loss.domain else mean
        covering, known = forms.covers_all(self.outputs, d, block.sparse), None
        first = block.take(slice(_CENTRE_ROWS))
        if not covering:
            known = np.append(np.unique(first.X.indices), d).astype(np.int64)
            first, d = first.replace(X=first.X[:, known[:-1]]), len(known) - 1
        centre = np.zeros(d)
        if settings.fit_intercept:
            # Where most rows are zero, so is the median.
            common = np.flatnonzero(2 * np.ravel((first.X != 0).sum(axis=0)) >= first.n_rows)
            centre[common] = np.median(Block(first.X[:, common].copy()).dense(), axis=0)
        pooled = block.labelled and not settings.loss.quadratic and rebuild.affordable(k, d)
        return Memory(
            columns=known,
            tally=Tally(0.0, 0.0, 0.0),
            levels=np.zeros((k, 2)),
            profile=np.zeros((len(stream.Profile._fields), d)),
            quadratic=forms.empty(self.outputs, centre, covering),
            pools=Pools.empty(max(k, 2), d, covering) if pooled else None,
            choice=None,
            fitted=False,
        )

    def _learn_piece(self, block: Block, model: Array, memory: Memory) -> tuple[Memory, float]:
        if memory.columns is None:
            return self._learn_choosing(block.row_major(), model, memory)
        block, memory = columns.meet(block, memory)
        used = model.take(memory.columns, axis=1)  # type: ignore[arg-type]
        memory, loss = self._learn_choosing(block, used, memory)
        for row, own in zip(model, used, strict=True):
            row[memory.columns] = own
        return memory, loss

    def _learn_choosing(self, block: Block, model: Array, old: Memory) -> tuple[Memory, float]:
        """Learn from a block, and choose alpha again if that is due."""
        if not self.settings.chooses_alpha or old.choice is None:
            return self._learn(block, model, old)[:2]
        start = model.copy()
        memory, loss, chunk = self._learn(block, model, old)
        assert memory.choice is not None
        if memory.tally.seen < memory.choice.due:
            return memory, loss
        used = old.choice
        for attempt in range(_MAX_CHOICES):
            # A confident model's quadratic flatters a heavy penalty in raw units. So those
            # are kept only if the evidence still favours them once they are in force.
            choice = self.chosen(chunk, model, memory, raw=not (attempt and used.robust))
            factor = max(choice.strength / used.strength, used.strength / choice.strength)
            if choice.robust == used.robust and factor < _SETTLED:
                break
            model[:], used = start, choice
            memory, _, chunk = self._learn(block, model, old._replace(choice=used))
        return memory._replace(choice=used._replace(due=choice.due)), loss

    @np.errstate(all="ignore")
    def chosen(self, chunk: Chunk, model: Array, memory: Memory, raw: bool = True) -> Choice:
        """The penalty that the evidence in a memory favours."""
        scales = self._own_scales(memory, memory.choice)
        return evidence.chosen(chunk, model, memory, scales, self.settings.l1_ratio, raw)

    def _own_scales(self, memory: Memory, choice: Choice | None) -> Array | None:
        scales = self._scales(choice)
        return scales if scales is None or memory.columns is None else scales[memory.columns[:-1]]

    def _prior(self, memory: Memory) -> float:
        """A matrix needs one only where no ridge, nor a fit, steadies the first rows."""
        settings = self.settings
        if isinstance(memory.quadratic, Separable):
            return 0.0 if settings.chooses_alpha and not settings.l1 else _SEPARABLE_PRIOR
        return 0.0 if settings.l2 or memory.fitted else _PRIOR

    def opened(self, block: Block, model: Array, old: Memory) -> tuple[Chunk, Array, float]:
        """Score and count rows. Also returns the new profile, and the summed loss."""
        settings, outputs, k, n = self.settings, self.outputs, len(model), block.n_rows
        weights, decay = block.weights if len(block.weights) else None, 1.0
        if self._decay < 1:
            ages = self._decay ** np.arange(n - 1, -1, -1.0)
            weights = ages if weights is None else ages * weights
            rows, decay = ages.sum(), self._decay**n
        else:
            rows = n
        weight = decay * old.tally.weight + (n if weights is None else weights.sum())
        choice = old.choice if settings.chooses_alpha else None
        strength = choice.strength if choice else settings.alpha * weight
        scales = self._own_scales(old, choice)
        earlier = old.tally.seen / (old.tally.seen + n)
        rule = stream.Rule(
            weight,
            decay * old.tally.rows + rows,
            old.tally.seen + n,
            decay,
            earlier**self._staleness,
            self._margins,
            strength * settings.l1_ratio,
            strength * (1 - settings.l1_ratio),
            choice is not None and choice.robust and scales is None,
            type(old.quadratic) is Whole,
            self._prior(old),
            settings.positive,
            settings.fit_intercept,
            block.labelled,
            outputs.group,
        )
        levels, profile, shapes = old.levels.copy(), old.profile.copy(), self._shapes.copy()
        table, work = (
            np.empty((len(stream.Terms._fields), model.shape[1])),
            np.empty((3 * k + 3, n)),
        )
        loss = stream.open_chunk(block.layout, outputs.evaluate)(
            block.rows,
            block.y,
            NO_VECTOR if weights is None else weights,
            outputs.columns,
            model,
            tuple(rule),
            NO_VECTOR if scales is None else scales,
            levels,
            profile,
            table,
            shapes,
            work,
        )
        if math.isnan(loss):
            raise NotFiniteError
        if old.fitted and rule.prior:
            # It must steady new columns without pulling against the fit.
            terms = stream.terms_of(table)
            np.maximum(terms.floor, terms.prior, out=terms.floor)
            terms.prior.fill(0.0)
        chunk = Chunk(block, work[:k], work[-1], rule, levels, table, shapes, outputs.evaluate)
        return chunk, profile, loss

    def _learn(self, block: Block, model: Array, old: Memory) -> tuple[Memory, float, Chunk]:
        chunk, profile, loss = self.opened(block, model, old)
        rule, quadratic, pools, moved = chunk.rule, old.quadratic, old.pools, False
        if pools is not None:
            earlier = pools.aged(rule.decay) if rule.decay < 1 else pools
            pools, moved = earlier.added(
                block, chunk.weights, chunk.table[_TYPICAL], rule.rows, rule.seen
            )
            if 0.0 in pools.anchor.tolist():
                chunk.terms.l2[-1] = _INTERCEPT_RIDGE * rule.weight / rule.rows
            # A new penalty, too, makes the quadratic stale while rows are fewer than weights.
            due = old.choice is not None and old.choice.due <= rule.seen < model.size
            moved = moved or (due and pools.tiers > 1)
            if old.tally.seen < _TELLING_ROWS <= rule.seen and pools.tiers > 1:
                moved = moved or rebuild.has_outlier(profile, chunk.terms.typical[:-1])
            if moved:
                pools, moved = pools.anchored(), bool(earlier.weight.any())
            if moved and not rebuild.affordable(len(model), block.n_features):
                pools, moved = None, False
        if not moved and isinstance(quadratic, Root | Whole | Separable):
            quadratic = absorb(chunk, model, quadratic)
        else:
            with np.errstate(all="ignore"):
                profiled = old._replace(profile=profile)
                quadratic = self.solved(chunk, model, profiled, earlier if moved else None)
        choice = old.choice
        if moved and choice and choice.due < math.inf:
            choice = choice._replace(due=0.0)
        tally = Tally(rule.weight, rule.rows, rule.seen)
        memory = Memory(
            old.columns, tally, chunk.levels, profile, quadratic, pools, choice, old.fitted
        )
        return memory, loss, chunk

    def solved(self, chunk: Chunk, model: Array, memory: Memory, pools: Pools | None) -> Quadratic:
        """Learn a chunk on top of the quadratic or, if they are given, of the pools."""
        quadratic, form = memory.quadratic, (memory.profile, chunk.rule.seen, memory.columns)
        if isinstance(quadratic, Bordered):
            quadratic = forms.fitting(quadratic, *form)
        if pools is None or isinstance(quadratic, Root):
            return absorb(chunk, model, quadratic)
        if not isinstance(quadratic, Separable):
            return rebuild.rebuilt(chunk, model, pools, quadratic)
        return forms.fitting(
            rebuild.rebuilt(chunk, model, pools, quadratic.bordered()).bordered(), *form
        )
