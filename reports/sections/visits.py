"""What the appendix says of repeated measures: how they are fitted, and what is assumed of their blanks."""

from collections.abc import Iterator

from ...study.blanks import blanked_columns
from ...study.language.expression import Call, Name, Node, calls, is_call, names
from ...study.schema import Analysis
from ..document import Math, Rich, Strong
from ..view import View


def repeated_measures(view: View) -> Iterator[Rich]:
    """Describe the methods for visits that the study's models call for."""
    models = [
        (spec, name, node)
        for spec in view.study.analyses.values()
        for name, node in [*(spec.model or {}).items(), *spec.predict_with.items()]
    ]
    if any(_integrates_blanks(view, spec, name, node) for spec, name, node in models):
        yield [
            Strong("Missing visits. "),
            "A likelihood of repeated measures uses every visit that was seen, and integrates out those "
            "that are "
            "blank or pending. This assumes that they are missing at random: given the data that the model "
            "reads, whether a visit is missing does not depend on its own value or on that of another "
            "missing "
            "visit. Nothing is imputed.",
        ]
    if any(entry.engine == "reml" for entry in view.entries.values()):
        yield [
            Strong("Mixed model for repeated measures (MMRM). "),
            "The covariance is estimated by restricted maximum likelihood (REML), and the means by "
            "generalised "
            "least squares. Intervals and tests use Student's t, with Satterthwaite's degrees of freedom for "
            "each estimand, from the observed information.",
        ]
    if any(calls(node, "lkj") for spec, _, node in models if not spec.maximises_likelihood):
        yield [
            Strong("Correlations. "),
            "The LKJ prior gives a correlation matrix ",
            Math("R"),
            " a density in proportion to ",
            Math(r"{\mathrm{det}(R)}^{\eta - 1}"),
            ", where ",
            Math(r"\eta"),
            " is its first argument.",
        ]


def _integrates_blanks(view: View, spec: Analysis, name: str, node: Node) -> bool:
    """Whether a line is a likelihood of visits. One that meets blanks with no word about them must be."""
    if is_call(node, "multi_normal"):
        return True
    if (
        not isinstance(node, Call)
        or spec.rows
        or spec.weighting
        or node.keyword("rows")
        or calls(node, "missing")
    ):
        return False
    return not names(node.keyword("observed") or Name(name)).isdisjoint(blanked_columns(view.study))
