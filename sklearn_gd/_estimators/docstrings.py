"""The parts of the docstring that the two estimators share."""

import inspect
from typing import TypeVar

T = TypeVar("T", bound=type)

_PARTS = {
    "objective": """
It minimises, in the units of X and with the intercept unpenalised::

    sum_i s_i loss(y_i, x_i W + b) / sum_i s_i
    + alpha * (l1_ratio * |V|_1 + (1 - l1_ratio) / 2 * |V|_2^2),  V = penalty_scale * W

With `eta`, `optimizer`, `learning_rate`, `batch_size` and `average` at their
defaults, the library chooses the steps and reaches the optimum on raw columns:
the *automatic* mode. Set any of them to get the textbook update from zero, with
no hidden scaling, clipping or decay: the *classic* mode.
""",
    "steps": """
solver : {"sgd", "batch"}, default="sgd"
    Step on samples of the rows, or on all of them.
eta : float or "auto", default="auto"
    The learning rate. In the classic mode, "auto" is a stable rate for the data.
optimizer : {"auto", "plain", "momentum", "nesterov", "adagrad", "adam"}, \
default="auto"
    The update rule. In the classic mode, "auto" is "plain".
momentum : float, default=0.9
    The decay of the velocity, or of Adam's first moment.
learning_rate : {"constant", "invscaling", "adaptive"} or callable, \
default="constant"
    "invscaling" uses ``eta / t**power_t`` at step t. "adaptive" divides the rate
    by 5 whenever the fit would otherwise stop. A callable maps the epoch, from 0,
    to a factor on `eta`.
power_t : float, default=0.25
    The exponent of "invscaling".
batch_size : int, default=None
    Rows for each step of "sgd". In the classic mode, None is 1.
average : bool or int, default=False
    Return the mean of the iterates; from that many rows on, if an integer.
penalty : {"l2", "l1", "elasticnet"} or None, default="l2"
    "l2" and "l1" stand for an `l1_ratio` of 0 and 1.
l1_ratio : float, default=0.15
    The share of L1 in "elasticnet".
penalty_scale : array-like of shape (n_features,), default=None
    A non-negative factor on each column's weights inside the penalty; 0 exempts the
    column, and None stands for ones. The columns' standard deviations give the penalty
    of standardised columns. With an L2 part, each classic "plain" step then visits
    every weight, even on sparse rows.
""",
    "control": """
fit_intercept : bool, default=True
    Whether to learn an intercept.
max_iter : int, default=1000
    The most epochs, or full-batch steps.
tol : float or None, default=1e-6
    Relative to the objective. The automatic mode stops when its gap to
    the optimum is below `tol` (100 `tol` for a loss with a kink). The classic mode
    stops after `n_iter_no_change` iterations that improve by less. None turns it off.
atol : float, default=0.0
    Also stop once an iteration changes the objective by less than this.
n_iter_no_change : int, default=5
    The patience of the classic mode and of early stopping.
early_stopping : bool, default=False
    Stop when the validation loss stops improving, and return the best iterate.
validation_fraction : float, default=0.1
    The share of rows that early stopping holds out, unless `fit` is given `X_val`.
shuffle : bool, default=True
    Whether the classic "sgd" shuffles the rows for each epoch or chunk.
half_life : float, default=None
    For the automatic `partial_fit`: the rows after which an old row counts half.
warm_start : bool, default=False
    Start `fit` from the current `coef_` and `intercept_`.
record_path : bool, default=False
    Keep `coef_path_` and `intercept_path_`.
n_jobs : int, default=None
    Threads. None follows the BLAS limit, and -1 uses every core.
verbose : int, default=0
    If not 0, print a line for each iteration, and why the fit stopped.
random_state : int or RandomState, default=None
    Seeds the shuffle, the samples and the validation split.
""",
    "attributes": """
alpha_ : float
    The strength of the penalty in force: `alpha`, or what "auto" chose.
penalty_scale_ : ndarray of shape (n_features,) or None
    The `penalty_scale` in force. None stands for ones.
n_iter_ : int
    The iterations of `fit`, plus one for each later call to `partial_fit`.
converged_ : bool
    Whether `fit` met `tol`, `atol` or early stopping. False on a stream.
gap_ : float
    The objective over its minimum, less 1: an upper bound if `stop_reason_` is
    "proved", and otherwise an estimate. NaN on a stream, or where it is unknown.
stop_reason_ : str or None
    Why `fit` stopped: "proved" or "estimated" for a gap within `tol`; "stalled",
    which is how `tol` ends a classic fit; "max_iter", "atol", "early_stopping" or
    "callback". None on a stream.
optimizer_ : str
    What ran: a classic rule; "lbfgs", "proximal-newton", "owl-qn", "interior-point"
    or "dual-ascent" in an automatic fit; or "online-newton" on a stream.
loss_curve_ : ndarray
    The objective after each iteration. After `partial_fit`, the mean loss of each
    chunk before it was learned, merged so that there are at most 512 points.
history_ : DataFrame
    By iteration: objective, step_size, rows_per_step, validation_loss and seconds.
coef_path_, intercept_path_ : ndarray
    With `record_path`, `coef_` and `intercept_` after each iteration.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of str
    The column names of X, if it had any.
""",
}


def with_shared_docs(cls: T) -> T:
    """Replace each line ``{part}`` of a class's docstring."""
    text = inspect.cleandoc(cls.__doc__ or "")
    for name, part in _PARTS.items():
        text = text.replace("{" + name + "}", part.strip())
    cls.__doc__ = text
    return cls
