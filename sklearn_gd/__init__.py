"""Gradient-descent linear models for scikit-learn."""

from ._estimators.classifier import GDLinearClassifier
from ._estimators.merging import merge
from ._estimators.regressor import GDLinearRegressor
from ._problem.exceptions import DivergenceError
from .display import DescentPathDisplay, LossCurveDisplay
from .path import RegularizationPathDisplay, regularization_path
from .pipeline import StreamingPipeline

__version__ = "0.2.0"
__all__ = [
    "DescentPathDisplay",
    "DivergenceError",
    "GDLinearClassifier",
    "GDLinearRegressor",
    "LossCurveDisplay",
    "RegularizationPathDisplay",
    "StreamingPipeline",
    "merge",
    "regularization_path",
]
