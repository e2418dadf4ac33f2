"""The package's own error."""


class DivergenceError(ValueError):
    """The learning rate is so large that the objective grows without limit.

    The message gives a rate that is stable on the same data. The estimator is left
    as it was before the call.

    Examples
    --------
    >>> from sklearn_gd import DivergenceError, GDLinearRegressor
    >>> try:
    ...     GDLinearRegressor(eta=1.0).fit([[100.0], [200.0]], [1.0, 2.0])
    ... except DivergenceError:
    ...     print("too large")
    too large
    """

    __module__ = "sklearn_gd"
