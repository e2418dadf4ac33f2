"""Of all the optimal weights, those of least norm."""

import numpy as np
from scipy import linalg

from .._curvature.hessian import Hessian
from .._curvature.plans import Planner
from .._problem.centred import Problem
from .certificate import carried
from .method import Iterate

# Beside penalised columns, an exempt one counts for this share of the least of them.
_EXEMPT_SHARE = 1e-6


def least_norm(problem: Problem, iterate: Iterate) -> Iterate:
    """Take out of converged weights whatever changes no row's score."""
    curvature, penalty, point = iterate.curvature, problem.penalty, iterate.point
    if penalty.constrained or curvature is None or not curvature.whole:
        return iterate
    if not any(factor.deficient for factor in curvature.factors):
        return iterate
    if not problem.design.settings.loss.quadratic or curvature.damping or curvature.plan.stride > 1:
        columns = problem._replace(resolve=True)
        planner = Planner(columns, group=1)
        plan = planner.plan(planner.everything, 1, coupled=False)
        curvature = Hessian.of_columns(columns).curvature(plan, np.zeros(len(penalty.l2)))
    null = curvature.factors[0].null_space[:, :-1]
    if not len(null):
        return iterate
    unit = np.sqrt(penalty.l2[:-1])
    unit = np.maximum(unit, _EXEMPT_SHARE * unit[unit > 0].min()) if unit.any() else unit + 1
    # Sorted rows and pivots let the QR keep its digits on columns of any size.
    basis = (null * unit).T
    order = np.argsort(-np.abs(basis).max(axis=1))[: np.count_nonzero(basis.any(axis=1))]
    rotation = linalg.qr(basis[order], mode="economic", pivoting=True, check_finite=False)[0]
    x = point.x.copy()
    x[:, order] -= (x[:, order] * unit[order]) @ rotation @ rotation.T / unit[order]
    moved = problem.evaluate(x)
    certificate = carried(iterate.certificate, problem, moved)
    return (
        iterate._replace(point=moved, certificate=certificate) if certificate.converged else iterate
    )
