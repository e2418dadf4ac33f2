"""From an estimator's parameters to `Settings`, or to an error that names the culprit."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..._kernels.compiler import Array
from ..._kernels.losses import Loss
from ..._kernels.updates import OPTIMIZERS
from ..._problem.settings import Settings

# What is allowed, in words, and the test for it.
Rule = tuple[str, Callable[[Any], bool]]


def _number(words: str, test: Callable[[Any], bool], kind: type = Real) -> Rule:
    def check(value: Any) -> bool:
        numeric = type(value) is int or isinstance(value, kind)
        return numeric and not isinstance(value, bool) and test(value)

    return words, check


def _one_of(*options: str | None) -> Rule:
    return (
        "one of " + ", ".join(map(repr, options)),
        lambda value: (value is None or isinstance(value, str)) and value in options,
    )


def _either(*rules: Rule) -> Rule:
    return " or ".join(words for words, _ in rules), lambda v: any(t(v) for _, t in rules)


_NONE: Rule = ("None", lambda value: value is None)
_FLAG: Rule = ("True or False", lambda value: isinstance(value, bool | np.bool_))
_POSITIVE = _number("a finite number above 0", lambda v: 0 < v < math.inf)
_NON_NEGATIVE = _number("a finite number, 0 or more", lambda v: 0 <= v < math.inf)
_FRACTION = _number("a number strictly between 0 and 1", lambda v: 0 < v < 1)
_COUNT = _number("an integer, 1 or more", lambda v: v >= 1, Integral)
_NATURAL = _number("an integer, 0 or more", lambda v: v >= 0, Integral)

_RULES: dict[str, Rule] = {
    "solver": _one_of("sgd", "batch"),
    "eta": _either(("'auto'", _one_of("auto")[1]), _POSITIVE),
    "optimizer": _one_of("auto", *OPTIMIZERS),
    "momentum": _number("a number from 0 to below 1", lambda v: 0 <= v < 1),
    "learning_rate": _either(
        _one_of("constant", "invscaling", "adaptive"),
        ("a function of the epoch (the rate itself is eta)", callable),
    ),
    "power_t": _NON_NEGATIVE,
    "batch_size": _either(_NONE, _COUNT),
    "average": _either(_FLAG, _NATURAL),
    "epsilon": _NON_NEGATIVE,
    "quantile": _FRACTION,
    "penalty": _one_of("l2", "l1", "elasticnet", None),
    "alpha": _either(("'auto'", _one_of("auto")[1]), _NON_NEGATIVE),
    "l1_ratio": _number("a number from 0 to 1", lambda v: 0 <= v <= 1),
    "max_iter": _COUNT,
    "tol": _either(_NONE, _NON_NEGATIVE),
    "atol": _NON_NEGATIVE,
    "n_iter_no_change": _COUNT,
    "validation_fraction": _FRACTION,
    "half_life": _either(_NONE, _POSITIVE),
    "class_weight": _either(
        _NONE,
        ("'balanced'", _one_of("balanced")[1]),
        (
            "a dict from labels to finite weights, 0 or more",
            lambda v: isinstance(v, Mapping) and all(map(_NON_NEGATIVE[1], v.values())),
        ),
    ),
    "n_jobs": _either(_NONE, _number("a non-zero integer", lambda v: v != 0, Integral)),
    "verbose": _either(_FLAG, _NATURAL),
    "random_state": _either(
        _NONE,
        _number("an integer from 0 to 2**32 - 1", lambda v: 0 <= v < 2**32, Integral),
        ("a numpy.random.RandomState", lambda v: isinstance(v, np.random.RandomState)),
    ),
    **dict.fromkeys(
        ("positive", "fit_intercept", "shuffle", "early_stopping", "warm_start", "record_path"),
        _FLAG,
    ),
}
# What alpha="auto" means where nothing is tuned: the default of scikit-learn's SGD.
_CLASSIC_ALPHA = 1e-4
_STEP_PARAMETERS = ("eta", "optimizer", "learning_rate", "batch_size", "average")


def _require(name: str, value: Any, rule: Rule) -> None:
    if not rule[1](value):
        raise ValueError(f"The parameter {name} must be {rule[0]}. Got {name}={value!r}.")


def _read_scales(value: Any) -> Array | None:
    """`penalty_scale` as an array of its own, which later edits of the user's cannot reach."""
    if value is None:
        return None
    try:
        scales = np.asarray(value)
    except (TypeError, ValueError):  # Ragged.
        scales = np.asarray(None)
    numeric = scales.ndim == 1 and scales.dtype.kind in "biuf"
    words = "None or a 1-D array of finite numbers, 0 or more, with one for each column"
    _require("penalty_scale", value, (words, lambda _: numeric and _all_non_negative(scales)))
    return scales.astype(np.float64)


def _all_non_negative(values: Array) -> bool:
    return bool(((values >= 0) & (values < math.inf)).all())


def require_scale_for_each_column(settings: Settings, n_features: int) -> None:
    """Kernels check no lengths, so this comes before any of them sees `penalty_scale`."""
    if settings.penalty_scale is not None and len(settings.penalty_scale) != n_features:
        raise ValueError(
            f"penalty_scale has {len(settings.penalty_scale)} entries, but X has {n_features} "
            "features. It needs one for each column, and none for the intercept."
        )


def read_settings(
    params: dict[str, Any], defaults: dict[str, Any], losses: Callable[..., dict[str, Loss]],
    streaming: bool,
) -> Settings:  # fmt: skip
    """Validate the parameters, and warn of each that is set but cannot apply."""
    changed = {name: value for name, value in params.items() if value is not defaults[name]}
    for name, value in changed.items():
        if name in _RULES:
            _require(name, value, _RULES[name])
    table = losses(
        **{name: float(params[name]) for name in ("epsilon", "quantile") if name in params}
    )
    _require("loss", params["loss"], _one_of(*table))
    # An array has no single answer to `!=`, and nothing but None equals None.
    changed = {
        name: value
        for name, value in changed.items()
        if defaults[name] is None or value != defaults[name]
    }
    if params["loss"] == "huber":
        _require("epsilon", params["epsilon"], ("above 0 for loss='huber'", _POSITIVE[1]))

    # Zero weights minimise the perceptron loss: only its classic update means anything.
    automatic = params["loss"] != "perceptron" and changed.keys().isdisjoint(_STEP_PARAMETERS)
    alpha = params["alpha"] if params["penalty"] else 0.0
    l1_ratio = {"l1": 1.0, "elasticnet": float(params["l1_ratio"])}.get(params["penalty"], 0.0)
    same = ("solver", "learning_rate", "half_life", "tol", "n_jobs")
    settings = Settings(
        loss_name=params["loss"],
        loss=table[params["loss"]],
        loss_parameter=_plain(params.get(table[params["loss"]].parameter or "")),
        alpha=_CLASSIC_ALPHA if alpha == "auto" else float(alpha),
        chooses_alpha=automatic and alpha == "auto",
        l1_ratio=l1_ratio,
        penalty_scale=_read_scales(params["penalty_scale"]),
        positive=bool(params.get("positive")),
        class_weight=params.get("class_weight"),
        automatic=automatic,
        optimizer=params["optimizer"].replace("auto", "plain"),
        eta=None if params["eta"] == "auto" else float(params["eta"]),
        power_t=float(params["power_t"]) if params["learning_rate"] == "invscaling" else 0.0,
        batch_size=int(params["batch_size"] or 1),
        **{name: params[name] for name in same},
        **{name: _plain(params[name]) for name in _PLAIN},
    )
    for name, reason in _unused(settings, params, streaming):
        if name in changed:
            warnings.warn(f"{name}={params[name]!r} has no effect {reason}.", stacklevel=5)
    return settings


_PLAIN = (
    "fit_intercept", "momentum", "average", "shuffle", "max_iter", "atol", "n_iter_no_change",
    "early_stopping", "validation_fraction", "record_path", "verbose",
)  # fmt: skip


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _unused(
    settings: Settings, params: dict[str, Any], streaming: bool
) -> Iterable[tuple[str, str]]:
    """The parameters that cannot apply, each with the reason."""
    for name in ("epsilon", "quantile"):
        if settings.loss.parameter != name:
            yield name, f"with loss={settings.loss_name!r}"
    if params["penalty"] is None:
        if params["alpha"]:
            yield "alpha", "with penalty=None"
    elif not params["alpha"]:
        yield "penalty", "with alpha=0"
    if not (settings.l1 or settings.l2):
        yield "penalty_scale", "with alpha=0" if params["penalty"] else "with penalty=None"
    if params["penalty"] != "elasticnet":
        yield "l1_ratio", "unless penalty='elasticnet'"
    if settings.optimizer not in ("momentum", "nesterov", "adam"):
        yield "momentum", "unless optimizer is 'momentum', 'nesterov' or 'adam'"
    if settings.learning_rate != "invscaling":
        yield "power_t", "unless learning_rate='invscaling'"
    if settings.solver == "batch":
        yield "batch_size", "with solver='batch', whose steps use all the rows"
    if not settings.early_stopping:
        yield "validation_fraction", "unless early_stopping=True"
    if not streaming:
        yield "half_life", "in fit, which treats all rows alike; it applies to partial_fit"
        return
    if not settings.automatic:
        yield "half_life", "in the classic mode, where the rate sets how fast rows are forgotten"
    for name in ("early_stopping", "record_path", "atol", "verbose"):
        yield name, "in partial_fit"
    if settings.learning_rate == "adaptive":
        yield "learning_rate", "in partial_fit, which has no epochs to compare"
