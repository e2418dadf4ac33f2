"""Gradient-descent linear models for scikit-learn."""

from ._classifier import GDLinearClassifier
from ._exceptions import DivergenceError
from ._regressor import GDLinearRegressor
from .display import DescentPathDisplay, LossCurveDisplay
from .pipeline import StreamingPipeline

__version__ = "0.2.0"
__all__ = [
    "DescentPathDisplay",
    "DivergenceError",
    "GDLinearClassifier",
    "GDLinearRegressor",
    "LossCurveDisplay",
    "StreamingPipeline",
]
