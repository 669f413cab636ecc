"""A problem's own forms, written in its own kind of variable, as forms of the packed v."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ratioopt._core.arrays import Array, as_double
from ratioopt._core.errors import InputError, ProblemError
from ratioopt.admm import Splitting
from ratioopt.domains._packing import packing_of
from ratioopt.forms._majoriser import Majoriser
from ratioopt.forms._smooth import Smooth
from ratioopt.terms import Dot, Quadratic
from ratioopt.terms._packed import packed

if TYPE_CHECKING:
    from ratioopt.forms._subproblem import Subproblem


def _form(hook: str, subproblem: "Subproblem", *more: float) -> Any:
    """The hook's answer, for the subproblem with its x, domain and value as the user sees them."""
    model, seen = subproblem._model, subproblem
    if hook not in model.hooks:
        return None
    if not (packing := model.packing).is_identity:
        seen = replace(subproblem, x=packing.unpack(subproblem.x))
        vars(seen).update(
            domain=model.problem.domain, value=lambda x: subproblem.value(packing.pack(x))
        )
    return getattr(model.problem, hook)(seen, *more)


def own_smooth(subproblem: "Subproblem", smoothing: float) -> Smooth | None:
    form, packing = _form("smooth_form", subproblem, smoothing), subproblem._model.packing
    if form is None or packing.is_identity:
        return form
    relaxed = form.domain is not subproblem.problem.domain
    return Smooth(
        value=lambda v: form.value(packing.unpack(v)),
        gradient=lambda v: packing.pull(v, form.gradient(packing.unpack(v))),
        domain=packing_of(form.domain).domain if relaxed else packing.domain,
    )


def own_split(subproblem: "Subproblem") -> Splitting | None:
    form, packing = _form("split_form", subproblem), subproblem._model.packing
    if form is None or packing.is_identity:
        return form
    names = form.answer if isinstance(packing.template, tuple) else [form.answer]
    if isinstance(names, str) or not set(names) <= form.blocks.keys():
        raise InputError("A split_form's answer must name the block of x, or of each factor.")

    def answer(x: Any, *_: object) -> Array:
        blocks = tuple(as_double(x[name]) for name in names)
        return packing.pack(blocks if isinstance(packing.template, tuple) else blocks[0])

    blocks: dict[str, Callable[..., Array]] = {**form.blocks, "packed x": answer}
    start = {**form.start, "packed x": subproblem.x}
    return replace(form, blocks=blocks, start=start, answer="packed x")


def own_majoriser(subproblem: "Subproblem") -> Majoriser | None:
    form, model = _form("majoriser_form", subproblem), subproblem._model
    if form is None or model.packing.is_identity:
        return form
    name = f"{model.name}.majoriser_form"
    M = None if form.quadratic is None else packed(Quadratic(form.quadratic), model.packing, name)
    c = None if form.linear is None else packed(Dot(form.linear), model.packing, name)
    if not isinstance(M, Quadratic | None) or not isinstance(c, Dot | None):
        raise ProblemError(f"{name} cannot be used on {model.problem.domain}.")
    return Majoriser(quadratic=M.A if M else None, linear=c.c if c else None)
