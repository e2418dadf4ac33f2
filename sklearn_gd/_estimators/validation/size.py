"""Models that are too large, noticed before any time is spent on them."""

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

# The fewest copies of the weights that training needs: the solver's, and `coef_`.
_COPIES = 2


class TooLargeError(ValueError, MemoryError):
    """A refusal of the input, and a lack of memory."""


def require_room(n_outputs: int, n_features: int) -> None:
    """Refuse a model whose weights this process cannot allocate."""
    try:
        # Untouched pages cost nothing, and only the allocator knows every limit.
        np.empty((_COPIES, n_outputs, n_features + 1))
    except (MemoryError, ValueError):
        size = 8 * n_outputs * (n_features + 1) / 2**30
        raise TooLargeError(
            f"The model is too large: its {n_outputs:,} x {n_features:,} weights (outputs x "
            f"columns) take {size:,.1f} GiB, and training needs at least {_COPIES * size:,.1f} "
            "GiB, which this process cannot allocate. Use fewer columns, such as a lower "
            "n_features for hashing, or fewer classes."
        ) from None


def warn_of_many_classes(n_classes: int, n_rows: int) -> None:
    """Give scikit-learn's warning if most rows have a label of their own."""
    if 2 * n_classes > n_rows:
        # Labels with the same counts stand in for the real ones, which may lie on a cluster.
        check_classification_targets(np.arange(n_rows) % n_classes)
