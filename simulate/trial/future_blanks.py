"""Which values of a future are blank: those that were blank in a like participant of the trial so far."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...study.language.evaluate import evaluate
from ...study.language.expression import Name, Node, element, is_call, names, rewrite, text, upstream
from ...study.language.functions import Array
from .future_participants import choose_donors, choose_near_donors
from .future_rows import FutureRows
from .future_visits import with_the_same_blanks
from .nearest_donors import as_points

# Beside 0 and 1, the code of a condition that has no answer, or of a blank that is yet to be decided.
UNSETTLED = 2


class Lenders(NamedTuple):
    """The participants of one trial whose blanks its futures take.

    `chosen` has one of the `candidates` for each future and row of the window. `blanks` has the trial's own.
    """

    chosen: Array
    candidates: Array
    blanks: dict[str, Array]


class FutureBlanks:
    """The blanks of some futures. They are settled column by column, and written only once all are drawn."""

    def __init__(self, rows: FutureRows) -> None:
        self.rows = rows
        self._lenders: dict[int, Lenders] = {}

    @cached_property
    def to_come(self) -> dict[str, Array]:
        """Where the window's drawn and computed values are blank: as in a participant with nothing pending.

        That is the one whose covariates a new participant has, if possible, or else one of the same arm who
        had the same blanks so far. Those that a computed column inherits are added as it is computed.
        """
        rows = self.rows
        start, to_come = rows.window.start, dict[str, Array]()
        blanks = {name: self._own_blanks(name) for name in rows.recipe.order}
        with_covariates = blanks | {name: self._own_blanks(name) for name in rows.recipe.copied}
        is_complete = rows.is_enrolled[..., 0].copy()
        has_blanks = np.array([blank.any((1, 2)) for blank in blanks.values()])
        for place in np.flatnonzero(has_blanks.any(axis=0)).tolist():
            affected = [name for name, blank in blanks.items() if blank[place].any()]
            for name in affected:
                is_complete[place] &= ~rows.is_pending(name)[place].any(-1)
            candidates, futures = np.flatnonzero(is_complete[place]), rows.of_trial(place)
            if len(candidates) == 0:
                continue
            arms, shape = rows.arms(place), (rows.count, rows.shape[1])
            donors = choose_donors(candidates, rows.so_far(place), arms, shape, rows.generators[place])
            copied = rows.donors.get(place)
            resembled = np.tile(np.arange(start, rows.window.stop), (rows.count, 1))
            if copied is not None:
                np.copyto(donors[:, -copied.shape[1] :], copied, where=is_complete[place][copied])
                resembled[:, -copied.shape[1] :] = copied
            histories = {
                name: np.broadcast_arrays(blank[place], ~rows.is_unknown(name)[place])
                for name, blank in with_covariates.items()
                if blank[place].any()
            }
            # A match in every column is best, and replaces one in a single column.
            matching = [histories[name] for name in affected]
            if len(histories) > 1:
                matching.append(tuple(np.hstack(part) for part in zip(*histories.values(), strict=True)))
            for is_blank, is_due in matching:
                for group, alike in with_the_same_blanks(is_blank, is_due, candidates):
                    matched = choose_donors(alike, rows.so_far(place), arms, shape, rows.generators[place])
                    donors = np.where(group[resembled], matched, donors)
            for name in affected:
                is_blank = blanks[name][place][donors] & rows.is_unknown(name)[place, start:]
                if name not in to_come:
                    to_come[name] = np.zeros((*rows.shape, is_blank.shape[-1]), bool)
                to_come[name][futures] = is_blank
            own = {name: with_covariates[name][place] for name in histories}
            self._lenders[place] = Lenders(donors, candidates, own)
        return to_come

    def match_reasons(self, name: str, visit: int = 0) -> None:
        """Take the blanks of this column, and of later ones, from someone who had the same reasons for them.

        So a score is blank in those who die in this future, and not in those whose lender died. If possible,
        the new lender shares the last one's blanks wherever those are already settled. Among those, the
        lender is one of the nearest in the measures on which the blanks depend. With a `visit`, the earlier
        ones are settled, and the last of them is a measure too.
        """
        rows = self.rows
        start, (questions, others, _) = rows.window.start, rows.recipe.reasons[name]
        measures = [*others, element(Name(name), visit - 1)] if visit else others
        if not questions and not measures:
            return
        later = rows.recipe.order[rows.recipe.order.index(name) :]
        in_futures = _answers([self._as_analysed(question) for question in questions], rows.shape)
        measured = [self._as_analysed(measure) for measure in measures]
        at_the_look = [rows.padded(evaluate(x, rows.seen.values, clean=True)) for x in measures]
        for place, (chosen, candidates, blanks) in self._lenders.items():
            if name not in blanks:
                continue
            so_far, futures, arms = rows.so_far(place), rows.of_trial(place), rows.arms(place)
            answers = [evaluate(question, so_far, clean=True) for question in questions]
            (seen,) = _answers(answers, (1, rows.enrolled[place]))
            is_open = {
                x: np.broadcast_to(rows.is_unknown(x)[place] & (x in later), blank.shape)[start:]
                for x, blank in blanks.items()
            }
            is_open[name] = is_open[name] & (np.arange(is_open[name].shape[-1]) >= visit)
            differs = (seen[chosen] != in_futures[futures]).any(-1)
            past = [column[place, : len(seen)] for column in at_the_look]
            for column, value in zip(past, measured, strict=True):
                differs |= (column[chosen] != value[futures]).any(-1)
            differs &= is_open[name].any(-1) & ~self._is_drawn_as_complete(name, visit, place)[start:]
            future, row = np.nonzero(differs)
            points = as_points(past, [value[futures][differs] for value in measured]) if measures else None
            history = np.hstack(list(blanks.values())).astype(np.int8)
            settled = np.where(np.hstack(list(is_open.values()))[row], UNSETTLED, history[chosen[differs]])
            wanted = np.hstack([in_futures[futures][differs], settled])
            for group in _equal_rows(wanted):
                answer, pattern = np.split(wanted[group[0]], [seen.shape[-1]])
                alike = candidates[(seen[candidates] == answer).all(axis=1)]
                closest = alike[((history[alike] == pattern) | (pattern == UNSETTLED)).all(axis=1)]
                pool, cells = closest if len(closest) else alike, (future[group], row[group])
                joining, generator = {x: arm[cells][None] for x, arm in arms.items()}, rows.generators[place]
                if len(pool) and points:
                    near = (points[0], points[1][group])
                    chosen[cells] = choose_near_donors(pool, so_far, joining, near, generator)
                elif len(pool):
                    (chosen[cells],) = choose_donors(pool, so_far, joining, (1, len(group)), generator)
            for x in blanks.keys() & later:
                np.copyto(self.to_come[x][futures], blanks[x][chosen], where=is_open[x])

    def _is_drawn_as_complete(self, name: str, visit: int, place: int) -> Array:
        """Mark those whose reasons for a blank are drawn by a likelihood that was fitted to complete cases.

        It gives the values of those who stay, so that blanks which followed them would select them twice.
        """
        rows, recipe = self.rows, self.rows.recipe
        questions, measures, _ = recipe.reasons[name]
        sources = upstream(recipe.computed, names(*questions, *measures)) | ({name} if visit else set())
        blanks, is_drawn = self._lenders[place].blanks[name], np.zeros(rows.window.stop, bool)
        had_blank = np.flatnonzero(blanks[:, visit] if visit else blanks.any(-1))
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
        rows = self.rows
        line = rows.recipe.lines[name]
        if names(line) & self.to_come.keys():
            is_unknown = rows.is_unknown(name)[:, rows.window.start :].repeat(rows.count, axis=0)
            answer = self._as_analysed(line)
            self.to_come[name] = (answer != answer) & is_unknown | self.to_come.get(name, False)

    def computed(self, line: Node, instead: Mapping[str, Array]) -> Array:
        """Evaluate a line in the window's rows, with some columns `instead` of theirs.

        Only `missing(...)` sees the blanks that are yet to come.
        """
        values = {**self.rows.in_window(), **instead}

        def answered(part: Node) -> Node | None:
            if not is_call(part, "missing"):
                return None
            values[text(part)] = self._as_analysed(part)
            return Name(text(part))

        return evaluate(rewrite(line, answered), values, clean=True)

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
