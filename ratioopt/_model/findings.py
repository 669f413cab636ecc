"""What was recognised in a model's methods, in words."""

from ratioopt._model.model import Model
from ratioopt._model.recognition import convexity_on
from ratioopt._tape import Tape, Unrecorded
from ratioopt._tape.convexity import NoCurvature
from ratioopt.domains._recorded import RecordedLimits, RecordedRows
from ratioopt.terms import Map, Stack, Sum, Term
from ratioopt.terms._function import Function

_UNKNOWN = "recorded, but of unknown curvature, because"


def findings(model: Model) -> dict[str, str]:
    found = {name: _of_method(model, name, each) for name, each in model.recordings.items()}
    given = getattr(model.domain, "constraints", None) or ()
    stated = model.constraints.stated[-len(given) :] if given and model.constraints else ()
    for i, each in enumerate(stated):
        if isinstance(each, RecordedRows):
            found[f"constraints[{i}]"] = "linear"
        elif isinstance(each, RecordedLimits):
            why = f"recorded, but not known to be convex, because {each.obstacle}"
            found[f"constraints[{i}]"] = "convex" if each.convex else why
        elif getattr(each, "term", True) is None:
            found[f"constraints[{i}]"] = "not recorded"
    return found


def _of_method(model: Model, name: str, tape: Tape | Unrecorded) -> str:
    if isinstance(tape, Unrecorded):
        return f"not recorded, because {tape.reason}"
    if name == "combine":
        return "recorded"
    tree = getattr(model, name)
    if isinstance(tree, Map) and tree.affine:
        return "affine"
    if isinstance(tree, Stack):
        return f"{_curvature(tree._derived_curvature())}: Stack([{_shown(tree.entries[0])}, ...])"
    methods = (
        [term for _, term in tree if isinstance(term, Function)] if isinstance(tree, Sum) else []
    )
    if isinstance(tree, Sum) and all(each.curvature != "unknown" for each in methods):
        alone = len(methods) == len(tree.terms) == 1
        return _curvature(tree.curvature) + f": {_shown(tree)}" * (not alone)
    terms = f"{_shown(tree)}. The rest is " if isinstance(tree, Sum) and tree.terms[1:] else ""
    if obstacle := next((each.obstacle for each in methods if hasattr(each, "obstacle")), None):
        return f"{terms}{_UNKNOWN} {obstacle}"
    try:
        convexity_on(tape, model.packing)
    except NoCurvature as error:
        return f"{_UNKNOWN} {error}"
    return "recorded"


def _curvature(found: str) -> str:
    return "neither convex nor concave as a whole" if found == "unknown" else found


def _shown(tree: Sum) -> str:
    named = [(w, _Rest() if isinstance(term, Function) else term) for w, term in tree]
    return repr(Sum(named, tree.constant))


class _Rest(Term):
    def __repr__(self) -> str:
        return "the rest"
