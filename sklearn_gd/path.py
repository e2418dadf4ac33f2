"""The weights of a model along a series of penalties, and their plot."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch, check_array

from ._automatic.path import largest_alpha, solved_at
from ._automatic.reduction import reduced
from ._automatic.solution import arithmetic, prepared
from ._estimators import fitting
from ._estimators.base import BaseGD
from ._estimators.validation import inputs
from ._kernels.compiler import Array
from ._problem.objective import NotFiniteError
from .display import _axes

_N_ALPHAS = 50
# The last default alpha over the first. An L2 path must fall further to reach its end, and
# one with more columns than rows soon interpolates them.
_L1_RANGE, _WIDE_L1_RANGE, _L2_RANGE = 1e-4, 1e-2, 1e-8
# The first default L2 penalty is this many times one that halves the weights.
_L2_START = 10.0
# The columns that a plot names; the default colours go no further.
_NAMED = 10


def regularization_path(
    estimator: Any, X: Any, y: Any, alphas: Any = None, *, sample_weight: Any = None
) -> Bunch:
    """Fit a model at each of a series of penalties, each fit going on from the last.

    Parameters
    ----------
    estimator : GDLinearRegressor or GDLinearClassifier
        Gives the loss, the kind of penalty, `penalty_scale`, `tol` and the other settings
        of the objective. Its `alpha` is ignored, and it is not changed. The fits are
        automatic ones, whatever its `eta`.
    X : {array-like, sparse matrix, Dask collection} of shape (n_samples, n_features)
        Training rows. The penalty is in their units, unless there is a `penalty_scale`.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        Targets or labels.
    alphas : array-like, default=None
        Non-negative strengths. By default 50, falling from one that leaves next to no weight.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights.

    Returns
    -------
    Bunch
        `alphas`, from the largest to the smallest; and `coefs` and `intercepts`, with one
        entry for each, shaped as the estimator's `coef_` and `intercept_` are.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import GDLinearRegressor, regularization_path
    >>> X, y = load_diabetes(return_X_y=True)
    >>> path = regularization_path(GDLinearRegressor(penalty="l1"), X, y, [3.0, 1.0, 0.1])
    >>> (path.coefs != 0).sum(axis=1).tolist()
    [0, 3, 7]
    """
    if not isinstance(estimator, BaseGD):
        raise TypeError(
            "estimator must be a GDLinearRegressor or a GDLinearClassifier. Got "
            f"{type(estimator).__name__}. For a Pipeline, transform X and pass its last step."
        )
    penalty = estimator.penalty
    settings = estimator._settings(streaming=False, alpha=1.0 if penalty else 0.0)
    if settings.loss_name == "perceptron" or not penalty:
        raise ValueError(
            "A path needs a penalty, and a loss that zero weights do not minimise. Got "
            f"penalty={penalty!r} and loss={settings.loss_name!r}."
        )
    if alphas is not None:
        alphas = check_array(
            alphas, ensure_2d=False, dtype=float, ensure_non_negative=True, input_name="alphas"
        )
        alphas = np.sort(alphas.ravel())[::-1]
    names = inputs.feature_names(estimator, X).get("feature_names_in_")
    encoding, objective = fitting.load(estimator, settings, X, y, sample_weight)
    steps, unconverged, solution = [], [], None
    try:
        with arithmetic(objective):
            reduction = reduced(objective)
            problems = prepared(reduction.objective, 0)
            if alphas is None:
                wide = objective.data.n_features > objective.targets[1]
                last = (_WIDE_L1_RANGE if wide else _L1_RANGE) if settings.l1 else _L2_RANGE
                first = largest_alpha(problems) * (1 if settings.l1 else _L2_START)
                alphas = first * np.geomspace(1, last, _N_ALPHAS)
            for alpha in alphas.tolist():
                solution = solved_at(alpha, problems, solution)
                steps.append(encoding.attributes(reduction.expand(solution.model)))
                unconverged += [] if solution.converged else [alpha]
    except NotFiniteError:
        inputs.refuse_overflow(objective.data, names)
    if unconverged and settings.tol is not None:
        warnings.warn(
            f"{len(unconverged)} of the path's {len(alphas)} fits did not converge, the first at "
            f"alpha={unconverged[0]:.3g}. Raise max_iter or tol, or end the path sooner.",
            ConvergenceWarning,
            stacklevel=2,
        )
    coefs, intercepts = (
        np.array([step[name] for step in steps]) for name in ("coef_", "intercept_")
    )
    return Bunch(alphas=alphas, coefs=coefs, intercepts=intercepts)


class RegularizationPathDisplay:
    """Each weight against alpha. The ten that grow largest have a colour and a name.

    Parameters
    ----------
    alphas : ndarray of shape (n_alphas,)
        The strengths of the penalty.
    coefs : ndarray of shape (n_alphas, n_features)
        The weights of one output at each.
    feature_names : list of str, default=None
        The columns' names; by default their numbers.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One for each column.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import GDLinearRegressor, RegularizationPathDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> display = RegularizationPathDisplay.from_estimator(GDLinearRegressor(penalty="l1"), X, y)
    >>> display.coefs.shape
    (50, 10)
    """

    def __init__(self, alphas: Array, coefs: Array, *, feature_names: Any = None) -> None:
        self.alphas, self.coefs, self.feature_names = alphas, coefs, feature_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        alphas: Any = None,
        *,
        sample_weight: Any = None,
        output: int = 0,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Compute a `regularization_path`, and plot it.

        Parameters
        ----------
        estimator, X, y, alphas, sample_weight
            As in `regularization_path`.
        output : int, default=0
            The class or the target to draw, if there are several.
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        RegularizationPathDisplay
            The display, already drawn.
        """
        path = regularization_path(estimator, X, y, alphas, sample_weight=sample_weight)
        coefs = path.coefs.reshape(len(path.alphas), -1, path.coefs.shape[-1])
        if output not in range(coefs.shape[1]):
            raise ValueError(f"output={output!r} is not one of the model's {coefs.shape[1]}.")
        names = inputs.feature_names(estimator, X).get("feature_names_in_")
        return cls(path.alphas, coefs[:, output], feature_names=names).plot(ax, **kwargs)

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the weights.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        RegularizationPathDisplay
            This display.
        """
        ax, sizes = _axes(ax), np.abs(self.coefs).max(axis=0)
        self.lines_ = ax.plot(self.alphas, self.coefs, **{"color": "0.8", **kwargs})
        named = [column for column in np.argsort(-sizes)[:_NAMED] if sizes[column]]
        for rank, column in enumerate(named):
            name = f"column {column}" if self.feature_names is None else self.feature_names[column]
            self.lines_[column].set(color=kwargs.get("color", f"C{rank}"), label=name, zorder=3)
        ax.set(xscale="log", xlabel="alpha", ylabel="Weight")
        ax.xaxis.set_inverted(True)
        if named:
            lines = [self.lines_[column] for column in named]
            # The weights fan out to the right, which leaves this corner free.
            ax.legend(handles=lines, fontsize="small", loc="lower left", ncols=2)
        self.ax_, self.figure_ = ax, ax.figure
        return self
