"""Gradient-descent linear models for scikit-learn."""

from ._classifier import GDLinearClassifier
from ._exceptions import DivergenceError
from ._regressor import GDLinearRegressor

__version__ = "0.1.0"
__all__ = ["DivergenceError", "GDLinearClassifier", "GDLinearRegressor"]
