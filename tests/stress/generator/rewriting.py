"""Other spellings of one study. Expressions are taken apart by Python's parser, not by Calibrant's."""

import ast
import copy
import json
import re

from stress.generator.families import FAMILIES

DRAWS = {*FAMILIES, "mixture", "allocate", "accrue", "piecewise_exponential", "cox", "multi_normal", "lkj"}
# Names that are also functions, Python keywords or names in the libraries, or that are not ASCII.
AWKWARD_NAMES = ["lambda", "beta", "gamma", "θ", "class", "draw", "chain", "Effect", "index", "x_1", "größe"]
KEYS_TOO = {"entry"}  # names that the study file also has as keys


def parse(text):
    return ast.parse(str(text).replace("^", "**"), mode="eval")


def unparse(tree):
    return ast.unparse(tree).replace(" ** ", "^")


def is_drawn(tree):
    return any(isinstance(node, ast.Call) and node.func.id in DRAWS for node in ast.walk(tree))


def sections_of_lines(study):
    """The mappings whose lines may read earlier ones."""
    analyses = study.get("analyses", {}).values()
    return [study["generate"], *(analysis["model"] for analysis in analyses if "model" in analysis)]


def expressions(study):
    """The mapping and key of each expression in which a scenario value may stand for a number."""
    for section in [*sections_of_lines(study), study["decisions"]]:
        yield from ((section, name) for name in section)
    for analysis in study.get("analyses", {}).values():
        if "rows" in analysis:
            yield analysis, "rows"
    for look in study.get("looks", []):
        for name, stop in look.items():
            if name == "update":
                yield from ((stop, part) for part in stop)
            elif name not in ("at", "counting"):
                yield (stop, "if") if isinstance(stop, dict) else (look, name)


def _mirror_images(tree):
    """Each element of a correlation matrix, and the one across the diagonal, which must be written alike."""
    images = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.List) and all(isinstance(row, ast.List) for row in node.elts):
            for j, row in enumerate(node.elts):
                images |= {element: node.elts[k].elts[j] for k, element in enumerate(row.elts)}
    return images


def _literals(tree):
    """The numbers in an expression, but for the diagonal of a correlation matrix, which must be written 1."""
    images = _mirror_images(tree)
    return [
        node for node in ast.walk(tree) if isinstance(node, ast.Constant) and images.get(node) is not node
    ]


def _replaced(tree, old, name):
    image = _mirror_images(tree).get(old)

    class Replace(ast.NodeTransformer):
        def visit(self, node):
            return ast.Name(name) if node in (old, image) else self.generic_visit(node)

    return unparse(Replace().visit(tree))


def _choose(places, position):
    """A line by `position`, then one of its nodes, so that a long line is no likelier than a short one."""
    places = [place for place in places if place[-1]]
    section, key, tree, nodes = places[position % len(places)]
    return section, key, tree, nodes[position // len(places) % len(nodes)]


def with_named_literals(study, positions, destination, prefix):
    """The study with some literals moved to `scenarios` or `parameters`."""
    study = copy.deepcopy(study)
    for count, position in enumerate(positions):
        places = []
        for section, key in expressions(study):
            tree = parse(section[key])
            places.append((section, key, tree, _literals(tree)))
        if not any(nodes for *_, nodes in places):
            break
        section, key, tree, literal = _choose(places, position)
        name = f"{prefix}{count}"
        section[key] = _replaced(tree, literal, name)
        study[destination] = {**study.get(destination, {}), name: literal.value}
    return study


def _has_course(study):
    return "state" in study or "entry" in study["generate"]


def with_split_lines(study, positions):
    """The study with some arithmetic moved to lines of its own. Draws stay, so their streams do too."""
    study = copy.deepcopy(study)
    for count, position in enumerate(positions):
        places = []
        for section in sections_of_lines(study):
            for key, text in section.items():
                tree = parse(text)
                parts = [
                    node
                    for node in ast.walk(tree)
                    if isinstance(node, ast.BinOp | ast.Call | ast.Compare | ast.Subscript)
                    and not is_drawn(node)
                ]
                # A line of `generate` is a column, which the accrual and an allocation may not read.
                is_arrangement = section is study["generate"] and key in ("entry", "arm") and is_drawn(tree)
                places.append((section, key, tree, [] if is_arrangement and _has_course(study) else parts))
        if not any(nodes for *_, nodes in places):
            break
        section, key, tree, part = _choose(places, position)
        name, lines = f"step{count}", list(section.items())
        section.clear()
        for line, text in lines:
            if line == key:
                section[name] = unparse(part)
                text = _replaced(tree, part, name)
            section[line] = text
    return study


def new_names(study, rotation, drawn_too):
    """A new name for everything that the study names. A random stream is keyed by its line's name."""
    generated = {**study.get("parameters", {}), **study["generate"]}
    names = [*study["scenarios"], *study["estimands"], *study["decisions"], *study.get("subsets", {})]
    names += [*study.get("state", {}), *study.get("outputs", {})]
    for section in [generated, *sections_of_lines(study)]:
        names += section
    kept = {"n"} if drawn_too else {"n", *(name for name, text in generated.items() if is_drawn(parse(text)))}
    kept |= KEYS_TOO
    names = [name for name in dict.fromkeys(names) if name not in kept]
    # The numbers descend, so that the alphabetical order changes too.
    spellings = [*AWKWARD_NAMES, *(f"v{999 - count}" for count in range(len(names)))][: len(names)]
    return {name: spellings[(place + rotation) % len(names)] for place, name in enumerate(names)}


def respelt(text, names):
    """The text with each of `names` replaced, except where it is called as a function."""
    return re.sub(r"\b\w+\b(?!\()", lambda word: names.get(word[0], word[0]), text)


def renamed(study, names):
    return json.loads(respelt(json.dumps(study), names))
