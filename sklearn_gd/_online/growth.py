"""Growing a streamed classifier when it meets new classes."""

import numpy as np

from .._curvature.structure import own_blocks
from .._kernels import stream, stream_diagonal
from .._kernels.compiler import Array
from .._problem.objective import Outputs
from . import replay
from .stream import Memory, block_size, from_fit


def grow(
    model: Array, memory: Memory, old: Array, outputs: Outputs, fit_intercept: bool
) -> tuple[Array, Memory]:
    """The model and the memory for more classes; `old` has their former positions, or -1."""
    # New output c continues old output sources[c], times signs[c]. A sign of zero marks
    # a new class, for which every row so far was a negative one.
    if len(old) == 2:
        sources, signs = np.zeros(1, int), np.array([-1.0 if old[1] == 0 else 1.0])
    elif len(model) == 1:
        sources, signs = np.zeros_like(old), np.where(old < 0, 0.0, 2.0 * old - 1)
    else:
        sources, signs = np.maximum(old, 0), (old >= 0) * 1.0
    grown, fresh = model[sources] * signs[:, None], signs == 0
    if outputs.group > 1:
        if len(model) == 1:
            grown /= 2  # The log-odds of two classes are the difference of their scores.
        grown[fresh] = grown[~fresh].mean(axis=0)
    grown[fresh, -1] -= fit_intercept
    if memory["method"] == "classic":
        # The optimizer restarts from the current weights.
        return grown, {name: part for name, part in memory.items() if name != "optimizer"}
    pools, memory = memory.get("pools"), _regroup(memory, model, sources, signs, outputs)
    if pools and memory["method"] == "matrix":
        memory["pools"] = replay.regrouped(pools, old)
    return grown, memory


def _regroup(
    memory: Memory, model: Array, sources: Array, signs: Array, outputs: Outputs
) -> Memory:
    if memory["method"] == "fit":
        memory = from_fit(memory, model)
    k, width = len(sources), model.shape[1]
    levels = memory["tally"][stream.LEVELS :].reshape(-1, 2)[sources]
    if outputs.group > 1:
        levels[0] = memory["tally"][stream.LEVELS :][:2]
    tally = np.append(memory["tally"][: stream.LEVELS], levels)
    if memory["method"] == "diagonal":
        weights = memory["weights"][sources]
        weights[:, :, stream_diagonal.GRADIENT] *= np.sign(signs)[:, None]
        weights[signs == 0] *= outputs.group == 1
        return {**memory, "tally": tally, "weights": weights}

    old, gradient = memory["hessian"], memory["gradient"][sources] * np.sign(signs)[:, None]
    own, size = own_blocks(old, width)[sources], block_size(k, width, outputs.group)
    if outputs.group > 1:
        own[signs == 0] *= 1 / k
    if not size:
        fit = {
            "columns": np.arange(width), "curvature": own.diagonal(axis1=1, axis2=2),
            "gradient": gradient, "tally": tally,
            "moments": memory["moments"] / [[1.0], [tally[stream.WEIGHT]]],
        }  # fmt: skip
        return from_fit(fit, np.empty((k, width)))
    if size == width:
        return {**memory, "tally": tally, "gradient": gradient, "hessian": own}
    hessian = np.zeros((k, width, k, width))
    if len(old) == 1:
        parts = old.reshape(len(model), width, len(model), width)[sources][:, :, sources]
        hessian += parts * np.multiply.outer(np.sign(signs), np.sign(signs))[:, None, :, None]
    for c in np.flatnonzero((signs == 0) | (len(old) > 1)):
        # The new class is held below the mean of the others.
        contrast = np.where(signs == 0, 0.0, -1 / np.count_nonzero(signs)) * (signs[c] == 0)
        contrast[c] = 1.0
        hessian += np.einsum("a,b,ij->aibj", contrast, contrast, own[c])
    return {
        **memory,
        "tally": tally,
        "gradient": gradient,
        "hessian": hessian.reshape(1, size, size),
    }
