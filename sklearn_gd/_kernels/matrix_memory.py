"""The upkeep of a stream's curvature matrices between Newton steps: see `stream_matrix`."""

from .compiler import Array, helper
from .rows import unsigned
from .stream import Rule, flattening


@helper
def recentre(centre: Array, gradient: Array, hessian: Array, shift: Array) -> None:
    """Move the memory to the columns' curvature-weighted mean."""
    d, mass = len(centre), 0.0
    for j in range(d + 1):
        shift[j] = 0.0
    for b in range(len(hessian)):
        for corner in range(0, hessian.shape[1], d + 1):
            mass += hessian[b, corner + d, corner + d]
            for j in range(d):
                shift[j] += hessian[b, corner + d, unsigned(corner + j)]
    if not mass > 1e-280:
        return
    for j in range(d):
        moved = centre[j] + shift[j] / mass
        centre[j], shift[j] = moved, moved - centre[j]
    for c in range(len(gradient)):
        last = gradient[c, d]
        for j in range(d):
            gradient[c, j] -= shift[j] * last
    for b in range(len(hessian)):
        _shift_block(hessian[b], shift)


@helper
def multiply(hessian: Array, x: Array, image: Array) -> None:
    size = hessian.shape[1]
    for b in range(len(hessian)):
        for a in range(size):
            product = 0.0
            for j in range(size):
                product += hessian[b, a, j] * x[unsigned(b * size + j)]
            image[b * size + a] = product


@helper
def flatten(hessian: Array, start: Array, image: Array, x: Array, width: int) -> None:
    """Apply `flattening` to each block; `image` is the earlier memory times `start`."""
    size = hessian.shape[1]
    for b in range(len(hessian)):
        block_image, bend, growth = image[b * size : (b + 1) * size], 0.0, 0.0
        for a in range(size):
            bend += block_image[a] * start[b * size + a]
            growth += block_image[a] * (x[b * size + a] - start[b * size + a])
        mass = 0.0
        for a in range(width - 1, size, width):
            mass += hessian[b, a, a]
        factor = flattening(bend, growth, mass)
        for a in range(size if factor else 0):
            row, scaled = hessian[b, a], factor * block_image[a]
            for j in range(size):
                row[j] -= scaled * block_image[j]


@helper
def forget(gradient: Array, hessian: Array, rule: Rule, floor: Array, stiffness: float) -> None:
    """Age a group's memory, but keep enough curvature to hold each weight where it is."""
    for p in range(gradient.size):
        gradient.flat[p] *= rule.decay
    for p in range(hessian.size):
        hessian.flat[p] *= rule.decay * rule.fresh
    for b in range(len(hessian)):
        for a in range(hessian.shape[1]):
            hessian[b, a, a] = max(hessian[b, a, a], stiffness * floor[a % len(floor)])


@helper
def _shift_block(block: Array, shift: Array) -> None:
    """Subtract `shift` times the intercept's row from the rows, and so for the columns."""
    size, width = len(block), len(shift)
    for corner in range(0, size, width):
        pivot = corner + width - 1
        for a in range(width - 1):
            factor = shift[a]
            for j in range(size):
                block[corner + a, j] -= factor * block[pivot, j]
    for a in range(size):
        for corner in range(0, size, width):
            last = block[a, corner + width - 1]
            for j in range(width):
                place = unsigned(corner + j)
                block[a, place] -= shift[j] * last
