"""All Numba code. Kernels trust their arguments: they check no shapes or bounds."""
