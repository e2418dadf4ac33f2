"""One memory from those of different rows. Quadratics add, once taken at the same model."""

import functools
import math

import numpy as np

from .._data import Block
from .._kernels import stream
from .._kernels.compiler import Array
from . import columns, forms
from .absorb import absorb
from .chunk import Chunk
from .memory import Choice, Memory, Tally
from .pools import Pools
from .quadratics import Bordered, Quadratic, Root, Whole
from .stream import Stream

# How often alpha="auto" is chosen again for all the rows, each time from the last solution.
_CHOICES = 2


def _profile(one: Array, other: Array) -> Array:
    a, b = stream.profile_of(one), stream.profile_of(other)
    used, step = a.used + b.used, b.mean - a.mean
    share = b.used / used.clip(min=1)
    scatter = a.scatter + b.scatter + a.used * share * step**2
    sample = a.sampled + b.sampled, a.logs + b.logs
    return np.array(stream.Profile(used, a.mean + share * step, scatter, *sample))


def _on_same_columns(memories: list[Memory], d: int) -> list[Memory]:
    everything = np.arange(d + 1)
    covered = [everything if memory.columns is None else memory.columns for memory in memories]
    members = functools.reduce(np.union1d, covered)
    common = None if any(memory.columns is None for memory in memories) else members
    return [
        columns.widened(memory, members, members.searchsorted(known))._replace(columns=common)
        for memory, known in zip(memories, covered, strict=True)
    ]


def _joined_roots(roots: list[Root], models: list[Array], intercept: bool) -> tuple[Root, Array]:
    """The factor of all the rows, and the model at which it is taken."""
    model, d = models[0].copy(), len(roots[0].centre)
    masses = np.array([root.mass for root in roots])
    # Each shard's mean row, with its mean residuals under the common model.
    means, rows = np.empty((len(roots), len(roots[0].factor))), []
    for mean, root, shard_model in zip(means, roots, models, strict=True):
        step, factor = model - shard_model, root.factor.copy()
        factor[d:] -= step[:, :-1] @ factor[:d]
        mean[:d], mean[d:] = root.centre, -step[:, :-1] @ root.centre - step[:, -1]
        rows.append(factor)
    overall = means[0] + intercept * masses @ (means - means[0]) / masses.sum()
    model[:, -1] += overall[d:]
    ballast = np.sum([root.ballast for root in roots], axis=0)
    total = Root(overall[:d], rows[0], ballast, masses.sum())
    for factor in [*rows[1:], (means - overall).T * np.sqrt(masses) * intercept]:
        total = total.folded(factor)
    return total, model


def _joined_quadratics(
    memories: list[Memory], models: list[Array], profile: Array
) -> tuple[Whole | Bordered, Array]:
    """Their sum, and the mean model, at which it is taken."""
    weights = [memory.tally.weight for memory in memories]
    model, parts = np.average(models, axis=0, weights=weights), [own.quadratic for own in memories]
    own = [part.whole().bordered() if isinstance(part, Root) else part for part in parts]
    shapes = [part.hessian.shape for part in own if isinstance(part, Whole)]
    if len(shapes) < len(own) or len(set(shapes)) > 1:
        own = [part.bordered() for part in own]
    centres = np.array([part.centre for part in own])
    centre, moved = centres[0] + np.average(centres - centres[0], axis=0, weights=weights), []
    for part, start in zip(own, models, strict=True):
        assert isinstance(part, Whole | Bordered)
        step = model - start
        step[:, -1] += step[:, :-1] @ part.centre
        moved.append(part._replace(gradient=part.gradient + part.multiply(step)).recentred(centre))
    gradient = np.sum([part.gradient for part in moved], axis=0)
    if matrices := [part.hessian for part in moved if isinstance(part, Whole)]:
        return Whole(centre, gradient, functools.reduce(np.add, matrices)), model
    bordered = [part.bordered() for part in moved]
    heavy = forms.heaviest(profile, max(len(part.heavy) for part in bordered))
    rows = functools.reduce(np.add, (part.with_heavy(heavy).rows for part in bordered))
    return Bordered(centre, gradient, heavy, rows, np.sum([p.diagonal for p in bordered], 0)), model


def _choice(memories: list[Memory]) -> Choice | None:
    """That of the largest shard: the summed penalty does not grow with the rows."""
    return max(memories, key=lambda memory: memory.tally.seen).choice


def _solved(learner: Stream, model: Array, memory: Memory, stale: bool) -> tuple[Memory, Chunk]:
    """Move the model to the minimum of the quadratic or, if that is stale, of the pools."""
    (k, width), quadratic = model.shape, memory.quadratic
    chunk = learner.opened(Block(np.empty((0, width - 1)), np.empty((0, k))), model, memory)[0]
    # A row without weight stands in for the chunk that every update takes.
    chunk = chunk.with_rows(quadratic.centre[None], np.ones((k, 1)), np.zeros(1))
    if stale:
        quadratic = learner.solved(chunk, model, memory, memory.pools)
    else:
        quadratic = absorb(chunk, model, quadratic)
    if isinstance(quadratic, Bordered):
        quadratic = forms.fitting(quadratic, memory.profile, memory.tally.seen, memory.columns)
    return memory._replace(quadratic=quadratic), chunk


def merged(learner: Stream, memories: list[Memory], models: list[Array]) -> tuple[Array, Memory]:
    """The model and the memory of all the rows. The models must have the same outputs."""
    settings, (k, width) = learner.settings, models[0].shape
    memories = _on_same_columns(memories, width - 1)
    known = memories[0].columns
    models = [shard if known is None else shard.take(known, axis=1) for shard in models]
    profile = functools.reduce(_profile, (memory.profile for memory in memories))
    roots = [shard.quadratic for shard in memories if isinstance(shard.quadratic, Root)]
    quadratic: Quadratic
    if len(roots) == len(memories):
        quadratic, model = _joined_roots(roots, models, settings.fit_intercept)
    else:
        quadratic, model = _joined_quadratics(memories, models, profile)
    each, pools, stale = [memory.pools for memory in memories if memory.pools], None, False
    if len(each) == len(memories):
        pools = functools.reduce(Pools.joined, each).anchored()
        stale = any(shard.differ_from(pools) for shard in each)
    weights = [memory.tally.weight for memory in memories]
    memory = Memory(
        columns=known,
        tally=Tally(*map(sum, zip(*(memory.tally for memory in memories), strict=True))),
        levels=np.average([memory.levels for memory in memories], axis=0, weights=weights),
        profile=profile,
        quadratic=quadratic,
        pools=pools,
        choice=_choice(memories),
        fitted=all(memory.fitted for memory in memories),
    )
    start, joint = model.copy(), memory
    memory, chunk = _solved(learner, model, joint, stale)
    if settings.chooses_alpha and memory.choice and memory.choice.due < math.inf:
        for _ in range(_CHOICES):
            choice, model = learner.chosen(chunk, model, memory), start.copy()
            memory, chunk = _solved(learner, model, joint._replace(choice=choice), stale)
    if known is None:
        return model, memory
    whole = np.zeros((k, width))
    whole[:, known] = model
    return whole, memory
