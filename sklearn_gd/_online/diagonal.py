"""The automatic stream for wide models, which keeps one curvature for each weight.

The memory's "weights" belong to the model's "columns", the intercept last; None stands
for all of them. Its "full" columns have never held a zero, and have a running "centre".
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from .._data import Block
from .._kernels import columns, stream, stream_diagonal
from .._kernels.compiler import Array
from .._problem.objective import NotFiniteError, Outputs

# With more sparse columns than this, most are likely to stay unused, as hashed ones do.
_MANY_COLUMNS = 2**17


def empty(k: int, width: int, is_sparse: bool) -> dict[str, Any]:
    """The entries of a memory that has seen no rows."""
    known = np.array([width - 1], np.int64) if is_sparse and width > _MANY_COLUMNS else None
    weights = np.zeros((k, width if known is None else 1, 3))
    return {"weights": weights, "columns": known, "full": None, "centre": None}


def from_fit(fit: dict[str, Any], curvature: Array, width: int) -> dict[str, Any]:
    """The entries of a memory that carries on from a fit's."""
    used, (centre, variance) = fit["columns"], fit["moments"]
    weights, offset = np.zeros((*curvature.shape, 3)), centre**2 > variance
    weights[:, :, stream_diagonal.CURVATURE] = curvature
    weights[:, :-1, stream_diagonal.GRADIENT] = fit["gradient"][:, :-1]
    known = used.astype(np.int64) if len(used) < width else None
    return {
        "weights": weights,
        "columns": known,
        "full": used[:-1][offset],
        "centre": centre[offset],
    }


def absorb(
    block: Block, model: Array, memory: dict[str, Any], outputs: Outputs, shape: Array,
    options: Array,
) -> float:  # fmt: skip
    """Learn from rows, overwriting `model` and the tally. Returns their loss beforehand."""
    block = block.row_major()
    if options[stream.INTERCEPT]:
        block = _centre_full_columns(block, memory)
    full, centre = memory["full"], memory["centre"]
    shifted = full is not None and len(full)
    if shifted:
        model[:, -1] += model[:, full] @ centre
    scaled = len(options) > stream.SCALES
    if memory["columns"] is None:
        used, memory["weights"] = model, memory["weights"].copy()
    else:
        block = _on_known_columns(block, memory)
        used = model.take(memory["columns"], axis=1)
        if scaled:
            scales = options[stream.SCALES :][memory["columns"][:-1]]
            options = np.append(options[: stream.SCALES], scales)
    loss = stream_diagonal.absorb_rows(block.layout, outputs.evaluate, scaled)(
        block.rows, block.y, block.weights, block.labelled, outputs.columns, outputs.group,
        shape, options, used, memory["tally"], memory["weights"],
        np.empty(stream_diagonal.diagonal_scratch(block.n_rows, len(model), block.n_features)),
    )  # fmt: skip
    if math.isnan(loss):
        raise NotFiniteError
    if used is not model:
        for row, own in zip(model, used, strict=True):
            row[memory["columns"]] = own
    if shifted:
        model[:, -1] -= model[:, full] @ centre
    return loss


def _on_known_columns(block: Block, memory: dict[str, Any]) -> Block:
    """Add a block's columns to the memory, and return it with no others."""
    if not block.sparse:
        block = block.replace(X=sparse.csr_array(block.X))
    known, old = memory["columns"], memory["weights"]
    table = np.zeros((2, block.n_features // 64 + 1), np.int64)
    count = columns.unite_columns(block.layout)(block.rows, known, *table)
    memory["columns"], memory["weights"] = np.empty(count, np.int64), np.empty((len(old), count, 3))
    indices = np.empty(block.size, np.int32)
    columns.renumber_columns(block.layout)(
        block.rows, known, *table, old, memory["weights"], memory["columns"], indices
    )
    parts = block.X.data[: block.size], indices, block.X.indptr.astype(np.int32)
    return block.replace(X=sparse.csr_array(parts, (block.n_rows, count - 1)))


def _centre_full_columns(block: Block, memory: dict[str, Any]) -> Block:
    """Centre the columns that have never held a zero, which keeps a sparse block sparse.

    Per-weight steps cannot otherwise separate a column's offset from the intercept.
    """
    X, full, centre = block.X, memory["full"], memory["centre"]
    if full is None:
        # Starting from a row keeps the centre of a constant column exact.
        _, full, centre = sparse.find(X[:1])
        full, centre = full.astype(np.int64), centre.astype(np.float64)
    if len(full):
        part = X[:, full]
        still = np.asarray((part != 0).sum(axis=0)).ravel() == block.n_rows
        full, centre, part = full[still], centre[still], part[:, still]
        weights = block.weights_of(slice(None))
        total = memory["tally"][stream.WEIGHT] + weights.sum()
        centre = centre + weights @ ((part.toarray() if block.sparse else part) - centre) / total
    memory["full"], memory["centre"] = full, centre
    if not len(full):
        return block
    shift = np.zeros(block.n_features)
    shift[full] = centre
    if block.sparse:
        return block.replace(
            X=sparse.csr_array((X.data - shift[X.indices], X.indices, X.indptr), X.shape)
        )
    return block.replace(X=X - shift)
