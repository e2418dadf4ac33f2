"""Every use of Numba and LLVM, so that a change in either has one place to be met."""
