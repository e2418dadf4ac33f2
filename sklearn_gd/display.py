"""Plots of a descent, in scikit-learn's Display style. They need the extra ``[plot]``."""

from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._estimators import fitting
from ._estimators.base import BaseGD
from ._estimators.validation import inputs
from ._kernels.compiler import Array


def _axes(ax: Any) -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is in the extra [plot]: "
            "run pip install '.[plot]' in the project's folder, or pip install matplotlib."
        ) from error
    return plt.subplots()[1] if ax is None else ax


def _fitted_model(estimator: Any) -> Any:
    model = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(model, BaseGD):
        raise TypeError(
            "estimator must be a GDLinearRegressor, a GDLinearClassifier or a Pipeline that "
            f"ends in one. Got {type(model).__name__}."
        )
    check_is_fitted(model)
    return model


class LossCurveDisplay:
    """The objective by iteration, with the validation loss if there is one.

    Parameters
    ----------
    training : ndarray of shape (n_iterations,)
        The objective after each iteration.
    validation : ndarray of shape (n_iterations,), default=None
        The validation loss after each iteration.
    name : str, default=None
        The curve's label.
    rows_seen : ndarray of shape (n_iterations,), default=None
        For a stream, whose curve is drawn against these.

    Attributes
    ----------
    line_, validation_line_ : matplotlib Line2D
        The curves; the second is None without validation.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn_gd import GDLinearRegressor, LossCurveDisplay
    >>> X, y = [[0.0], [1.0], [2.0]], [3.0, 5.0, 7.1]
    >>> slow = GDLinearRegressor(eta=0.01, tol=None, max_iter=50).fit(X, y)
    >>> fast = GDLinearRegressor(eta=0.1, tol=None, max_iter=50).fit(X, y)
    >>> first = LossCurveDisplay.from_estimator(slow, name="eta=0.01")
    >>> both = LossCurveDisplay.from_estimator(fast, name="eta=0.1", ax=first.ax_)
    >>> len(both.ax_.lines)
    2
    """

    def __init__(
        self, training: Array, validation: Array | None = None, *, name: str | None = None,
        rows_seen: Array | None = None,
    ) -> None:  # fmt: skip
        self.training, self.validation, self.name, self.rows_seen = (
            training,
            validation,
            name,
            rows_seen,
        )

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, ax: Any = None, name: str | None = None, **kwargs: Any
    ) -> Self:
        """Plot the history of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A fitted model of this package, or a Pipeline that ends in one.
        ax : matplotlib Axes, default=None
            Where to draw; pass the same one to compare fits.
        name : str, default=None
            The curve's label.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        LossCurveDisplay
            The display, already drawn.
        """
        model = _fitted_model(estimator)
        validation, curve = model.history_["validation_loss"].to_numpy(), model._state.get("curve")
        return cls(
            model.loss_curve_,
            None if np.isnan(validation).all() else validation,
            name=name,
            rows_seen=np.append(curve[0][:, 2], curve[1][2]).cumsum() if curve else None,
        ).plot(ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        LossCurveDisplay
            This display.
        """
        ax, streamed = _axes(ax), self.rows_seen is not None
        x = self.rows_seen if streamed else np.arange(1, len(self.training) + 1)
        style = {"marker": "." if len(self.training) <= 30 else "", **kwargs}
        prefix = f"{self.name}, " if self.name else ""
        label = self.name if self.validation is None else prefix + "training"
        (self.line_,) = ax.plot(x, self.training, **{"label": label, **style})
        self.validation_line_ = None
        if self.validation is not None:
            (self.validation_line_,) = ax.plot(
                x, self.validation, "--", color=self.line_.get_color(), label=prefix + "validation"
            )
        ax.set(
            xlabel="Rows seen" if streamed else "Iteration",
            ylabel="Progressive loss" if streamed else "Objective",
        )
        if ax.get_xscale() == "linear":
            ax.locator_params(axis="x", integer=True)
        if self.training.max() > 30 * self.training.min() > 0:
            ax.set_yscale("log")
        if ax.get_legend_handles_labels()[0]:
            ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self


class DescentPathDisplay:
    """The path of two parameters over the contours of the objective.

    The other parameters are held at their fitted values.

    Parameters
    ----------
    path : ndarray of shape (n_iterations + 1, 2)
        The two parameters at the start and after each iteration.
    grid : tuple of two ndarrays of shape (resolution,)
        The values of each parameter at which the objective is known.
    objective : ndarray of shape (resolution, resolution)
        The objective, with one row for each value of the second parameter.
    labels : tuple of two str
        The names of the parameters.
    name : str, default=None
        The path's label.

    Attributes
    ----------
    line_ : matplotlib Line2D
    contours_ : matplotlib QuadContourSet
        None if the axes already had contours.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn_gd import DescentPathDisplay, GDLinearRegressor
    >>> X, y = [[0.0], [1.0], [2.0]], [3.0, 5.0, 7.1]
    >>> model = GDLinearRegressor(solver="batch", eta=0.3, record_path=True).fit(X, y)
    >>> DescentPathDisplay.from_estimator(model, X, y).path[0]
    array([0., 0.])
    """

    def __init__(
        self, path: Array, grid: tuple[Array, Array], objective: Array, *, labels: tuple[str, str],
        name: str | None = None,
    ) -> None:  # fmt: skip
        self.path, self.grid, self.objective, self.labels, self.name = (
            path,
            grid,
            objective,
            labels,
            name,
        )

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, parameters: tuple[Any, Any] = (0, "intercept"),
        sample_weight: Any = None, resolution: int = 60, ax: Any = None, name: str | None = None,
        **kwargs: Any,
    ) -> Self:  # fmt: skip
        """Plot the path of an estimator that was fitted with ``record_path=True``.

        Parameters
        ----------
        estimator : estimator
            A fitted model of this package, or a Pipeline that ends in one.
        X, y : array-like
            The training data.
        parameters : tuple of two, default=(0, "intercept")
            Each is a column's number or name, or "intercept". For any output but
            the first, give a pair such as ``(2, "intercept")``.
        sample_weight : array-like, default=None
            The training weights.
        resolution : int, default=60
            Grid points along each axis.
        ax : matplotlib Axes, default=None
            Where to draw; pass the same one to compare paths.
        name : str, default=None
            The path's label.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        DescentPathDisplay
            The display, already drawn.
        """
        model = _fitted_model(estimator)
        if not hasattr(model, "coef_path_"):
            raise ValueError("The estimator has no path. Fit it with record_path=True.")
        if model is not estimator and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        inputs.require_names(model, X, getattr(model, "feature_names_in_", None))
        settings, start = model._settings(streaming=False), model._state["path_start"]
        settings = settings.with_penalty(model.alpha_, model.penalty_scale_)
        _, objective = fitting.load(model, settings, X, y, sample_weight)
        shape = len(objective.outputs.columns), objective.data.n_features + 1
        fitted = inputs.as_model(model.coef_, model.intercept_, shape, ("coef_", "intercept_"))

        places, labels = zip(
            *(_locate(model, shape, parameter) for parameter in parameters), strict=True
        )
        if len(set(places)) != 2:
            raise ValueError(f"parameters must name two different parameters. Got {parameters!r}.")
        coefs = model.coef_path_.reshape(-1, shape[0], shape[1] - 1)
        models = np.concatenate([coefs, model.intercept_path_.reshape(-1, shape[0], 1)], axis=2)
        path = np.column_stack([np.append(start[place], models[:, *place]) for place in places])
        margin = np.where(np.ptp(path, axis=0) > 0, 0.4 * np.ptp(path, axis=0), 1.0)
        first, second = np.linspace(
            path.min(axis=0) - margin, path.max(axis=0) + margin, resolution
        ).T

        values, line = (
            np.empty((resolution, resolution)),
            np.repeat(fitted[None], resolution, axis=0),
        )
        line[:, *places[0]] = first
        for row, value in zip(values, second, strict=True):
            line[:, *places[1]] = value
            row[:] = objective.values(line)
        return cls(path, (first, second), values, labels=labels, name=name).plot(ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the path, and the contours unless the axes have some.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        DescentPathDisplay
            This display.
        """
        ax, self.contours_ = _axes(ax), None
        if not ax.collections:
            # Levels at quantiles crowd towards the minimum, where the path ends.
            shares = np.linspace(0.04, 0.97, 14) ** 2
            levels = np.unique(np.quantile(self.objective[np.isfinite(self.objective)], shares))
            self.contours_ = ax.contour(
                *self.grid, self.objective, levels, colors="0.7", linewidths=0.8
            )
            ax.clabel(self.contours_, levels[1::3], fmt="%.3g", fontsize=8, colors="0.4")
        (self.line_,) = ax.plot(*self.path.T, **{"marker": ".", "label": self.name, **kwargs})
        ax.plot(*self.path[-1], "*", markersize=13, color=self.line_.get_color())
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1])
        if self.name:
            ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _locate(model: Any, shape: tuple[int, int], parameter: Any) -> tuple[tuple[int, int], str]:
    """A parameter's (output, column) in a model array, and its label."""
    output, column = parameter if isinstance(parameter, tuple) else (0, parameter)
    names = [*getattr(model, "feature_names_in_", range(shape[1] - 1)), "intercept"]
    index = names.index(column) if column in names else column
    if index not in range(shape[1]) or output not in range(shape[0]):
        raise ValueError(
            f"{parameter!r} is not a parameter of this model, which has {shape[0]} output(s) "
            f"and the columns {names[:20]}."
        )
    label = "intercept" if index == shape[1] - 1 else f"weight of column {names[index]}"
    return (output, index), label if shape[0] == 1 else f"{label}, output {output}"
