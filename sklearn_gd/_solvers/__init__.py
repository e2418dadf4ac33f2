"""Solvers take an objective and a state, and return a new state. None sees an estimator."""
