"""Which values of a future are blank, by a sequential hot deck.

Column by column and visit by visit, each unknown value is blank if it was in a lender: a like participant for
whom it is already due. A lender is kept for as long as they are still alike, and have got that far.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, cast

import numpy as np

from ...models.batch import Batch
from ...study.language.evaluate import evaluate
from ...study.language.expression import (
    Call,
    Name,
    Node,
    Number,
    element,
    is_call,
    names,
    rewrite,
    substitute,
    text,
    upstream,
)
from ...study.language.functions import Array
from .future_data import FutureDataRecipe
from .future_participants import choose_donors, choose_near_donors
from .future_rows import FutureRows
from .nearest_donors import as_points

# Beside 0 and 1, the code of a condition that has no answer, or of a blank that is yet to be decided.
UNSETTLED = 2
A_MOMENT = 1e-7  # relative to a time; more than the rounding within which two times are tied


@dataclass
class Lending:
    """One trial's codes for blank, seen or `UNSETTLED`, with a last axis for the `cells`: columns and visits.

    `so_far` has those of the enrolled, and `patterns` those of each future and row of the window, for which
    one of the enrolled is `chosen` as the lender.
    """

    cells: list[tuple[str, int]]
    so_far: Array
    patterns: Array
    chosen: Array

    def blanks_persist(self, name: str) -> bool:
        """Whether nobody has been seen at a visit after missing the one before."""
        visits = self.so_far[:, [column == name for column, _ in self.cells]]
        return not ((visits[:, :-1] == 1) & (visits[:, 1:] == 0)).any()

    def most_alike(self, pool: Array, pattern: Array, cell: int) -> Array:
        """Narrow a pool by each settled cell of a pattern that some of it share, the nearest cell first."""
        for other in (*range(cell - 1, -1, -1), *range(cell + 1, len(pattern))):
            if pattern[other] != UNSETTLED:
                alike = pool[self.so_far[pool, other] != 1 - pattern[other]]
                pool = alike if len(alike) else pool
        return pool


class Wanted(NamedTuple):
    """The futures and rows that need a new lender. Those that have reasons are matched by their answers."""

    where: tuple[Array, ...]
    has_reasons: Array
    answers: Array


class FutureBlanks:
    """The blanks of some futures. `to_come` gathers them, and they are written only once all are drawn."""

    def __init__(self, rows: FutureRows) -> None:
        self.rows = rows
        self.to_come: dict[str, Array] = {}

    def lend(self, name: str) -> None:
        """Decide where a column is blank, once it and the reasons for its blanks have their values.

        It is also blank wherever the study says that it is not measured, or that another blank implies one.
        """
        rows = self.rows
        start, visits = rows.window.start, rows.values[name].shape[-1]
        places = [place for place, lending in self._lendings.items() if (name, 0) in lending.cells]
        if places:
            self.to_come[name] = np.zeros((*rows.shape, visits), bool)
            for visit in range(visits):
                self._lend_visit(name, visit, places)
        self.follow_the_plan(name)
        for source in rows.recipe.blank_after.get(name, ()):
            is_known = ~rows.is_unknown(source).repeat(rows.count, axis=0) | (source in rows.recipe.copied)
            is_blank = ((rows.values[source] != rows.values[source]) & is_known)[:, start:]
            self._add(name, is_blank | self.to_come.get(source, False))

    def follow_the_plan(self, name: str) -> None:
        """Blank a column wherever the study says that it is not measured."""
        if planned := self.rows.recipe.planned_blanks.get(name):
            self._add(name, evaluate(planned, self.rows.in_window(), clean=True) != 0)

    @cached_property
    def _lendings(self) -> dict[int, Lending]:
        """The trials that have blanks to lend. A new participant starts from the one whom they copy."""
        rows, recipe, lendings = self.rows, self.rows.recipe, {}
        start, stop = rows.window
        blanks = {name: self._own_blanks(name) for name in (*recipe.copied, *recipe.order)}
        unsettled = {name: rows.is_unknown(name) for name in blanks}
        for name in blanks.keys() & recipe.planned_blanks.keys():  # which say nothing of who drops out
            is_planned = blanks[name] & (rows.padded(rows.seen.evaluate(recipe.planned_blanks[name])) != 0)
            blanks[name], unsettled[name] = blanks[name] & ~is_planned, unsettled[name] | is_planned
        has_blanks = {name: blank.any((1, 2)) for name, blank in blanks.items()}
        for place in np.flatnonzero(np.any([has_blanks[name] for name in recipe.order], axis=0)).tolist():
            affected, enrolled = [name for name in blanks if has_blanks[name][place]], rows.enrolled[place]
            cells = [(name, visit) for name in affected for visit in range(blanks[name].shape[-1])]
            codes = np.hstack(
                [np.where(unsettled[x][place], UNSETTLED, blanks[x][place]) for x in affected]
            ).astype(np.int8)
            chosen = np.tile(np.arange(start, stop).clip(max=enrolled - 1), (rows.count, 1))
            patterns = np.tile(codes[start:], (rows.count, 1, 1))
            if place in rows.donors:
                donors, new = rows.donors[place], slice(enrolled - start, None)
                if donors is None:
                    arms = {name: arm[:, new] for name, arm in rows.arms(place).items()}
                    shape, generator = (rows.count, stop - enrolled), rows.generators[place]
                    donors = choose_donors(np.arange(enrolled), rows.so_far(place), arms, shape, generator)
                copied = sum(name in recipe.copied for name, _ in cells)
                chosen[:, new], patterns[:, new, :copied] = donors, codes[donors, :copied]
            lendings[place] = Lending(cells, codes[:enrolled], patterns, chosen)
        return lendings

    def _lend_visit(self, name: str, visit: int, places: list[int]) -> None:
        """Take the blanks of one visit from lenders who had the same reasons for them.

        So a score is blank in those who die in this future, and not in those whose first lender died. Among
        those with the same answers, a new lender shares the blanks so far if possible, and is then one of the
        nearest in the measures. If the blanks depend on the column itself, its last visit is a measure too.
        """
        rows = self.rows
        start, (questions, measures, itself) = rows.window.start, rows.recipe.reasons[name]
        measures = [*measures, element(Name(name), visit - 1)] if visit and itself else measures
        questions = [_outliving(question, rows.recipe) for question in questions]
        in_futures = _answers([self._as_analysed(question) for question in questions], rows.shape)
        can_lend = reduce(Batch.where, rows.recipe.eligibility, rows.seen).mask[..., 0]
        can_lend = np.broadcast_to(can_lend, (len(rows.seen), rows.seen.n))
        measured = [self._as_analysed(measure) for measure in measures]
        at_the_look = [rows.padded(evaluate(x, rows.seen.values, clean=True)) for x in measures]
        for place in places:
            lending, futures, so_far = self._lendings[place], rows.of_trial(place), rows.so_far(place)
            cell, chosen = lending.cells.index((name, visit)), lending.chosen
            lent = np.where(can_lend[place, : rows.enrolled[place]], lending.so_far[:, cell], UNSETTLED)
            is_open = lending.patterns[..., cell] == UNSETTLED
            (answers,) = _answers([evaluate(x, so_far, clean=True) for x in questions], (1, len(lent)))
            past = [column[place, : len(lent)] for column in at_the_look]
            has_reasons = is_open & ~self._is_drawn_as_complete(name, visit, place, measures)[start:]
            differs = (answers[chosen] != in_futures[futures]).any(-1)
            for column, value in zip(past, measured, strict=True):
                differs |= (column[chosen] != value[futures]).any(-1)
            changes = differs & has_reasons | is_open & (lent[chosen] == UNSETTLED)
            wanted = Wanted(np.nonzero(changes), has_reasons[changes], in_futures[futures][changes])
            points = as_points(past, [value[futures][changes] for value in measured]) if measures else None
            self._choose_lenders(place, cell, np.flatnonzero(lent != UNSETTLED), wanted, answers, points)

            is_blank = lent[chosen] == 1
            if visit and lending.blanks_persist(name):  # as they must if no lender has left and got this far
                is_blank |= lending.patterns[..., cell - 1] == 1
            np.copyto(lending.patterns[..., cell], is_blank, where=is_open)
            self.to_come[name][futures, :, visit] = is_blank & is_open

    def _choose_lenders(
        self,
        place: int,
        cell: int,
        candidates: Array,
        wanted: Wanted,
        answers: Array,
        points: tuple[Array, Array] | None,
    ) -> None:
        """Choose new lenders of a cell among the candidates. `answers` has those of all the enrolled."""
        rows, lending = self.rows, self._lendings[place]
        if len(candidates) == 0 or len(wanted.answers) == 0:
            return
        so_far, arms, generator = rows.so_far(place), rows.arms(place), rows.generators[place]
        patterns, (future, row) = lending.patterns[wanted.where], wanted.where
        for group in _equal_rows(np.column_stack([wanted.has_reasons, wanted.answers, patterns])):
            first, where = group[0], (future[group], row[group])
            alike = candidates[(answers[candidates] == wanted.answers[first]).all(axis=1)]
            pool = alike if len(alike) and wanted.has_reasons[first] else candidates
            pool = lending.most_alike(pool, patterns[first], cell)
            joining = {name: arm[where][None] for name, arm in arms.items()}
            if points and wanted.has_reasons[first]:
                near = (points[0], points[1][group])
                lending.chosen[where] = choose_near_donors(pool, so_far, joining, near, generator)
            else:
                (lending.chosen[where],) = choose_donors(pool, so_far, joining, (1, len(group)), generator)

    def _is_drawn_as_complete(self, name: str, visit: int, place: int, measures: list[Node]) -> Array:
        """Mark those whose reasons for a blank are drawn by a likelihood that was fitted to complete cases.

        It gives the values of those who stay, so that blanks which followed them would select them twice.
        """
        rows, recipe = self.rows, self.rows.recipe
        sources = upstream(recipe.computed, names(*recipe.reasons[name].questions, *measures))
        lending, is_drawn = self._lendings[place], np.zeros(rows.window.stop, bool)
        had_blank = np.flatnonzero(lending.so_far[:, lending.cells.index((name, visit))] == 1)
        for outcome, fitted_to in recipe.fitted_to.items():
            if outcome in sources and fitted_to:
                fitted = rows.seen.take([place]).where(fitted_to)
                if not fitted.mask[0, had_blank].any():
                    is_unknown = rows.is_unknown(outcome)[place]
                    is_drawn |= is_unknown[:, visit - 1] if outcome == name else is_unknown.any(-1)
        return is_drawn

    def inherit(self, name: str) -> None:
        """Mark a computed column as blank wherever the blanks to come leave its line without an answer.

        That can turn on the values drawn: `died or worse` is known without `worse` only in those who died.
        """
        line = self.rows.recipe.lines[name]
        if names(line) & self.to_come.keys():
            answer = self._as_analysed(line)
            self._add(name, answer != answer)

    def _add(self, name: str, is_blank: Array) -> None:
        """Add blanks to those to come in a column, where it is unknown."""
        rows = self.rows
        is_unknown = rows.is_unknown(name)[:, rows.window.start :].repeat(rows.count, axis=0)
        shape = (*rows.shape, rows.values[name].shape[-1])
        self.to_come[name] = np.broadcast_to(is_blank & is_unknown, shape) | self.to_come.get(name, False)

    def with_answers[N: Node](self, line: N) -> tuple[N, dict[str, Array]]:
        """Return a line in which each `missing(...)` is a name, and the values of those names.

        Only they see the blanks that are yet to come. All else reads the complete values.
        """
        answers = {}

        def answered(part: Node) -> Node | None:
            if not is_call(part, "missing") or not names(part) <= self.rows.values.keys():
                return None
            answers[text(part)] = self._as_analysed(part)
            return Name(text(part))

        return cast(N, rewrite(line, answered)), answers

    def _as_analysed(self, node: Node) -> Array:
        """Evaluate an expression in the window's rows, with the blanks that are yet to come."""
        values = self.rows.in_window()
        blanked = {x: np.where(self.to_come[x], np.nan, values[x]) for x in names(node) & self.to_come.keys()}
        return evaluate(node, values | blanked, clean=True)

    def _own_blanks(self, name: str) -> Array:
        """Where an enrolled participant's value is blank, and not for want of what it is computed from."""
        rows = self.rows
        column = rows.padded(rows.seen.values[name])
        is_blank = (column != column) & ~rows.is_pending(name) & rows.is_enrolled
        if name in rows.recipe.inheriting and is_blank.any():
            answer = rows.padded(evaluate(rows.recipe.lines[name], rows.seen.values, clean=True))
            is_blank &= answer == answer
        return np.asarray(is_blank)


def _outliving(question: Node, recipe: FutureDataRecipe) -> Node:
    """Return a question in which a censored time is a moment longer, since its event comes after it.

    Someone who is followed to a landmark and no further then passes `time > 12`.
    """
    longer: dict[str, Node] = {}
    for time, likelihood in recipe.outcomes.items():
        if likelihood.event and time in names(question):
            is_censored = Call("==", (likelihood.event, Number(0)))
            longer[time] = Call(
                "*", (Name(time), Call("where", (is_censored, Number(1 + A_MOMENT), Number(1))))
            )
    return substitute(question, longer)


def _answers(conditions: list[Array], shape: tuple[int, int]) -> Array:
    """Set the values of conditions side by side, as 0, 1 or `UNSETTLED` for each trial and participant."""
    codes = [np.where(x == x, x != 0, UNSETTLED).astype(np.int8) for x in conditions]
    columns = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in codes]
    return np.concatenate([np.empty((*shape, 0), np.int8), *columns], axis=-1)


def _equal_rows(codes: Array) -> list[Array]:
    """Return the positions of each set of equal rows in a table of small codes."""
    order = np.lexsort(codes.T)
    changes = np.flatnonzero(np.diff(codes[order], axis=0).any(axis=1))
    return np.split(order, changes + 1) if len(order) else []
