"""What the skeletons of `fit` and `partial_fit` ask of the estimator that calls them."""

from typing import Any, ClassVar, Protocol

from .._kernels.compiler import Array
from .._problem.settings import Settings


class Estimator(Protocol):
    _encoding_type: ClassVar[Any]
    _state: dict[str, Any]
    coef_: Array
    intercept_: Any
    random_state: Any
    warm_start: bool

    def __sklearn_is_fitted__(self) -> bool: ...

    def _settings(self, streaming: bool) -> Settings: ...

    def _seed(self) -> int: ...

    def _adopt(self, fitted: dict[str, Any]) -> None: ...
