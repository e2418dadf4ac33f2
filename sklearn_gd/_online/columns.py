"""A memory of sparse rows covers only the columns that they have used."""

import numpy as np
from scipy import sparse

from .._data import Block
from .._kernels import columns
from .._kernels.compiler import Array
from .memory import Memory
from .quadratics import Bordered, Separable, spread


def widened(memory: Memory, members: Array, places: Array) -> Memory:
    """A memory for more columns, among which its own stand at `places`."""
    quadratic, width = memory.quadratic, len(members)
    if width == len(places):
        return memory
    assert isinstance(quadratic, Bordered | Separable)
    return memory._replace(
        columns=members,
        profile=spread(memory.profile, places, width - 1),
        quadratic=quadratic.widened(places, width),
        pools=memory.pools and memory.pools.widened(places, width - 1),
    )


def meet(block: Block, memory: Memory) -> tuple[Block, Memory]:
    """A memory that covers a block's columns, and the block with no others."""
    if not block.sparse:
        block = block.replace(X=sparse.csr_array(block.X))
    known = memory.columns
    assert known is not None
    table = np.zeros((2, block.n_features // 64 + 1), np.int64)
    count = columns.unite_columns(block.layout)(block.rows, known, *table)
    members, places = np.empty(count, np.int64), np.empty(len(known), np.int64)
    indices = np.empty(block.size, np.int32)
    columns.renumber_columns(block.layout)(block.rows, known, *table, members, places, indices)
    parts = block.X.data[: block.size], indices, block.X.indptr.astype(np.int32)
    X = sparse.csr_array(parts, (block.n_rows, count - 1))
    return block.replace(X=X), widened(memory, members, places)
