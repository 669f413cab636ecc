"""Pictures of results. They need matplotlib: ``pip install ".[plot]"``.

Each function draws on the axes `ax` and returns them. Only without `ax` is pyplot used, to open
a new figure. Nothing is shown, and no matplotlib setting is changed.
"""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ratioopt._core.arrays import EPS, Array, as_columns
from ratioopt._core.errors import InputError
from ratioopt._core.inputs import as_array, as_choice, as_complex
from ratioopt._core.labels import UNLABELLED, as_classes
from ratioopt._core.result import Result, Step
from ratioopt._driver.comparison import Comparison
from ratioopt.admm import State

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "bounds",
    "comparison",
    "gram",
    "inner_objective",
    "outer_objective",
    "projection",
    "residuals",
]

_MARKERS = "o^sDvPX"  # seven, so that shapes and the ten default colours rarely repeat together
_PROGRESS = {"seconds": "seconds", "steps": "outer iteration", "inner_steps": "inner step"}
_GRID = 400  # points at which several runs are summarised, at most

Against = Literal["seconds", "steps", "inner_steps"]


def projection(points: ArrayLike, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """Scatter points by class, with one scale on every axis so that distances can be read.

    Parameters
    ----------
    points : array_like, shape (n, 2) or (n, 3)
        Such as ``X @ result.x``, or the output of an estimator's ``transform``.
    labels : array_like, shape (n,), optional
        Classes of any type, named for ``ax.legend()``. Rows labelled -1 are grey.
    ax : Axes, optional
        Three columns need axes made with ``projection="3d"``.

    Returns
    -------
    Axes
    """
    coordinates = as_array(points, "points", ndim=2)
    n, width = coordinates.shape
    if width not in (2, 3):
        raise InputError(f"points has {width} column(s). Pass two or three, as points[:, :2].")
    classes = np.zeros(n, int) if labels is None else as_classes(labels, "labels")
    if len(classes) != n:
        raise InputError(f"labels has {len(classes)} entries for {n} points. Give one a row.")
    ax = _axes(ax, "3d" if width == 3 else None)
    if (ax.name == "3d") != (width == 3):
        raise InputError(
            f"points has {width} columns, which does not suit ax. Use axes made with "
            'projection="3d" for three columns, and plain axes for two.'
        )

    names = np.full(n, "") if labels is None else np.asarray(labels, dtype=object).ravel()
    dots: dict[str, Any] = {"s": 16, "alpha": 0.8, "linewidths": 0}
    if (unlabelled := classes == UNLABELLED).any():
        ax.scatter(*coordinates[unlabelled].T, color="0.7", label="unlabelled", **dots)
    # In order of name, so that a class looks the same in every picture.
    for name, marker in zip(sorted(set(names[~unlabelled]), key=_order), cycle(_MARKERS)):
        ax.scatter(*coordinates[names == name].T, marker=marker, label=str(name), **dots)
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def outer_objective(result: Result, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Draw the ratio $f / g$ at the start and after each outer iteration.

    Parameters
    ----------
    result : Result
        What `solve` returned.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    label : str, optional
        The curve's name for ``ax.legend()``. By default, the solver's.

    Returns
    -------
    Axes
    """
    ratios = [step.ratio for step in _history(result)]
    ax = _axes(ax)
    ax.plot(ratios, marker="o", markersize=3, label=label or result.solver)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="outer iteration", ylabel="ratio")
    return ax


def inner_objective(result: Result, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    r"""Draw $f - \lambda g$ (negated when maximising) after each step of the inner solver.

    Each outer iteration sets a new λ, and so starts a new piece of the curve, at zero. A dot marks
    that start. A value below zero is a better ratio.

    Parameters
    ----------
    result : Result
        What `solve` returned.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    label : str, optional
        The curve's name for ``ax.legend()``. By default, the solver's.

    Returns
    -------
    Axes
    """
    steps: list[float] = []
    values: list[float] = []
    starts, done = [], 0
    for inner in (step.inner for step in _history(result) if step.inner):
        starts.append(len(steps))
        steps += [*range(done, done + len(inner) + 1), np.nan]  # NaN breaks the line
        values += [0.0, *inner, np.nan]
        done += len(inner)
    ax = _axes(ax)
    ax.plot(steps, values, marker="o", markersize=3, markevery=starts, label=label or result.solver)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="inner step", ylabel="f - λg")
    return ax


def residuals(result: Result | State, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Draw ADMM's relative primal and dual residuals after each sweep, on a log scale.

    Residuals at the level of rounding, zero included, are drawn at that level.

    Parameters
    ----------
    result : Result or admm.State
        What `solve` returned with the ADMM solver, or what `admm.run` did.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    label : str, optional
        Put before "primal" and "dual" in the legend, to tell several runs apart.

    Returns
    -------
    Axes
    """
    if isinstance(result, State):
        primal, dual = np.reshape(result.history, (-1, 2)).T
    else:
        primal = np.concatenate([step.primal_residuals for step in _history(result)])
        dual = np.concatenate([step.dual_residuals for step in result.history])
    if not len(primal):
        raise InputError(
            'result has no residuals. They come from the sweeps of solve(..., inner="admm") and '
            "of admm.run."
        )
    ax, sweeps = _axes(ax), np.arange(1, len(primal) + 1)
    for name, values, style in ("primal", primal, "-"), ("dual", dual, "--"):
        ax.plot(sweeps, np.maximum(values, EPS), style, label=f"{label or ''} {name}".strip())
    ax.locator_params(axis="x", integer=True)
    ax.set(yscale="log", xlabel="sweep", ylabel="relative residual")
    ax.legend()
    return ax


def bounds(result: Result, *, ax: Axes | None = None, against: Against = "seconds") -> Axes:
    """Draw the best ratio and the proved bound as they close. The optimum lies between them.

    Parameters
    ----------
    result : Result
        One that has a bound, as from branch and bound.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    against : {"seconds", "steps", "inner_steps"}
        What the horizontal axis counts.

    Returns
    -------
    Axes
    """
    history = _history(result)
    ratios = np.array([step.ratio for step in history])
    limits = np.array([step.bound for step in history], dtype=float)  # None becomes NaN
    limits[-1] = limits[-1] if result.bound is None else result.bound
    limits[np.isinf(limits)] = np.nan
    if np.isnan(limits).all():
        raise InputError("result has no bound. To search for one, use solve(problem, gap=1e-4).")
    progress, ax = _progress(result, against), _axes(ax)
    style: dict[str, Any] = {"drawstyle": "steps-post", "marker": "o", "markevery": [-1]}
    ax.plot(progress, ratios, label="best ratio", **style)
    ax.plot(progress, limits, label="proved bound", markersize=3, **style)
    ax.fill_between(progress, ratios, limits, step="post", color="0.9", linewidth=0)
    ax.locator_params(axis="x", integer=against != "seconds")
    ax.set(xlabel=_PROGRESS[against], ylabel="ratio")
    ax.legend()
    return ax


def gram(W: ArrayLike, *, ax: Axes | None = None) -> Axes:
    r"""Draw $W^\top W$ as a heat map, titled with its largest departure from the identity.

    Parameters
    ----------
    W : array_like, shape (p, r)
        For a complex one, the magnitudes of $W^H W$ are drawn.
    ax : Axes, optional
        Its image is ``ax.images[-1]``, for a colour bar. Up to r = 6, the entries are written in.

    Returns
    -------
    Axes
    """
    if isinstance(W, tuple) and all(isinstance(factor, np.ndarray) for factor in W):
        raise InputError("W is a tuple. Draw one factor at a time, as gram(result.x[0]).")
    columns = as_complex(W, "W")
    if columns.ndim not in (1, 2):
        raise InputError(f"W must be a matrix of shape (p, r), but has shape {columns.shape}.")
    product = as_columns(columns).conj().T @ as_columns(columns)
    departure = np.abs(product - np.eye(len(product))).max()
    product = np.abs(product) if np.iscomplexobj(product) else product
    limit = max(1.0, np.abs(product).max())
    ax = _axes(ax)
    ax.imshow(product, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    if len(product) <= 6:
        for (row, column), value in np.ndenumerate(product):
            ink = "white" if abs(value) > 0.6 * limit else "black"
            ax.text(column, row, f"{value:z.2f}", color=ink, ha="center", va="center")
    ax.locator_params(integer=True, min_n_ticks=1)
    ax.set_title(f"max |W'W - I| = {departure:.1e}")
    return ax


def comparison(report: Comparison, *, ax: Axes | None = None, against: Against = "seconds") -> Axes:
    """Draw each solver's relative distance from the best ratio against time, on log scales.

    With several seeds the line is the median, the darker band holds the middle half of the runs,
    and the lighter one all of them. A run that has ended stays at its last ratio.
    Distances at the level of rounding, zero included, are drawn at that level.

    Parameters
    ----------
    report : Comparison
        What `compare` returned.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    against : {"seconds", "steps", "inner_steps"}
        What the horizontal axis counts. Steps are on a linear scale.

    Returns
    -------
    Axes
    """
    if not isinstance(report, Comparison):
        raise InputError(f"report must be what compare returns, not {type(report).__name__}.")
    best = report.results[report.best]
    unit = max(abs(best.ratio), 1e-6 * abs(best.history[0].ratio)) or 1.0  # the best may be 0

    def curve(result: Result) -> tuple[Array, Array]:
        ratios = np.array([step.ratio for step in result.history])
        return _progress(result, against), np.maximum(np.abs(ratios - best.ratio) / unit, EPS)

    curves = {name: list(map(curve, report._runs_of(name))) for name in report.results}
    ax = _axes(ax)
    for (name, result), marker in zip(report.results.items(), cycle(_MARKERS)):
        if len(curves[name]) > 1:
            _median_and_spread(ax, curves[name], marker=marker, label=name)
        else:
            label = f"{name}: {result.ratio:.8g}, {result.status.value}"
            ax.plot(*curves[name][0], marker=marker, markersize=3, label=label)
    ax.locator_params(axis="x", integer=True)
    ax.set(xscale="log" if against == "seconds" else "linear", xlabel=_PROGRESS[against])
    ax.set(yscale="log", ylabel="relative distance from best ratio")
    ax.legend()
    return ax


def _median_and_spread(ax: Axes, curves: list[tuple[Array, Array]], **style: Any) -> None:
    """Each curve holds a value until its next, since nothing better was known in between."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, _GRID).astype(int))]
    held = [y[np.maximum(np.searchsorted(x, grid, side="right") - 1, 0)] for x, y in curves]
    least, low, middle, high, most = np.quantile(held, [0, 0.25, 0.5, 0.75, 1], axis=0)
    (line,) = ax.plot(grid, middle, drawstyle="steps-post", markersize=4, markevery=[-1], **style)
    band: dict[str, Any] = {"step": "post", "color": line.get_color(), "linewidth": 0}
    ax.fill_between(grid, least, most, alpha=0.1, **band)
    ax.fill_between(grid, low, high, alpha=0.2, **band)


def _progress(result: Result, against: Against) -> Array:
    history = result.history
    if as_choice(against, "against", _PROGRESS) == "seconds":
        return np.array([step.seconds for step in history])
    if against == "steps":
        return np.arange(len(history))
    return np.cumsum([len(step.inner) for step in history])


def _order(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _history(result: Result) -> tuple[Step, ...]:
    if not isinstance(result, Result):
        raise InputError(
            f"result must be what solve returns, not {type(result).__name__}. An estimator holds "
            "it as `result_`, and a comparison as `results[name]`."
        )
    return result.history


def _axes(ax: Axes | None, kind: str | None = None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'ratioopt.plot needs matplotlib. Install it with: pip install ".[plot]"'
        ) from error
    return pyplot.figure(layout="constrained").add_subplot(projection=kind)
