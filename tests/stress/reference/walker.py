"""One trial, taken through its course one participant at a time, as the manual describes it.

The walker is given the random draws. It works out for itself the entries after a change of accrual, every
computed column, who is seen and what is known at each look, the state, the end and the decisions.
"""

import math
from dataclasses import dataclass

import numpy as np

from stress.generator.rewriting import is_drawn
from stress.reference.rules import (
    PENDING,
    Reader,
    StillPending,
    all_of,
    at_or_before,
    names_in,
    negation,
    tree,
)


class WrongAllocation(Exception):
    """A participant was given an arm that had no place for them."""


@dataclass
class Sight:
    """What a look or the end saw, and the state in which it left the trial. The end has no `at`."""

    at: float | None
    time: float
    people: list
    state: dict


def _listed(value):
    return value if isinstance(value, list) else [value]


def _cumulative(rates, cuts, time):
    starts, stops = [0, *cuts], [*cuts, math.inf]
    return sum(rate * max(min(time, b) - a, 0) for rate, a, b in zip(rates, starts, stops, strict=True))


def _time_of(rates, cuts, total):
    """The time at which a piecewise constant rate has added up to `total`."""
    for rate, start, stop in zip(rates, [0, *cuts], [*cuts, math.inf], strict=True):
        if total <= rate * (stop - start):
            return start + total / rate
        total -= rate * (stop - start)
    raise AssertionError("the last piece has no end")


class Trial:
    """`draws` holds each participant's drawn values, and `entries` their entries under the starting state."""

    def __init__(self, study, analysis, constants, draws, entries):
        self.study, self.analysis, self.constants = study, analysis, constants
        self.draws, self.entries, self.timing = draws, entries, study.get("timing", {})
        self.state = {name: Reader(constants)(line) for name, line in study.get("state", {}).items()}
        self.starting_state = dict(self.state)
        self.ends = _listed(analysis.get("end", study.get("end", [])))
        self.looks = [
            (at, look) for look in analysis.get("looks", study.get("looks", [])) for at in self._at(look)
        ]
        self.people, self.sights, self.now = [], [], 0.0
        self.is_open, self.fell_short = True, False
        self.stop = None  # the name of the rule that held, and what it does
        self.is_known = True
        self.free_places = {}  # in the current block of each stratum
        self.waited, self.waiting_since = (
            0.0,
            0.0,
        )  # the cumulative rate since the last entry, up to that time

    def _at(self, look):
        at = look["at"]
        if isinstance(at, dict):
            return list(np.arange(at["from"], at["to"] + at["by"] / 2, at["by"]))
        return [Reader(self.constants)(count) for count in _listed(at)]

    # Enrolment.

    def _accrual(self, state):
        line, read = tree(self.study["generate"]["entry"]), Reader(self.constants | state).value
        return np.atleast_1d(read(line.args[0])), read(line.keywords[0].value) if line.keywords else []

    def _accrual_adapts(self):
        return not names_in(self.study["generate"].get("entry", "0")).isdisjoint(self.state)

    def _next_entry(self):
        row = len(self.people)
        if not self.is_open or self._has_closed() or row == len(self.draws):
            return math.inf
        if not self._accrual_adapts():
            return self.entries[row]
        planned, current = self._accrual(self.starting_state), self._accrual(self.state)
        gap = _cumulative(*planned, self.entries[row]) - _cumulative(
            *planned, self.entries[row - 1] if row else 0
        )
        return _time_of(*current, _cumulative(*current, self.waiting_since) + gap - self.waited)

    def _enrol(self, entry):
        row = len(self.people)
        person = {"row": float(row)}
        for name, line in self.study["generate"].items():
            if is_drawn(tree(line)):
                person[name] = entry if name == "entry" else self.draws[row][name]
            else:
                person[name] = Reader(self.constants | self.state | person)(line)
        self._check_arm(person)
        person |= {"entry": entry, "state": self.state}
        person["due"] = {
            column: entry + np.atleast_1d(self._reader_of(person)(delay))
            for column, delay in self.timing.get("delay", {}).items()
        }
        self.people.append(person)
        self.now, self.waited, self.waiting_since = max(self.now, entry), 0.0, entry

    def _check_arm(self, person):
        line, read = tree(self.study["generate"]["arm"]), Reader(self.constants | self.state | person).value
        if line.func.id != "allocate":
            return
        stratum = read(line.keywords[0].value) if line.keywords else None
        if not self.free_places.get(stratum):
            self.free_places[stratum] = [
                arm for arm, places in enumerate(self._ratio()) for _ in range(places)
            ]
        if person["arm"] not in self.free_places[stratum]:
            raise WrongAllocation(
                f"row {person['row']:g} got arm {person['arm']:g}, not one of {self.free_places}"
            )
        self.free_places[stratum].remove(person["arm"])

    def _ratio(self):
        line = tree(self.study["generate"]["arm"])
        read = Reader(self.constants | self.state).value
        return [int(read(part)) for part in line.args] if line.func.id == "allocate" else None

    # What is known, and when.

    def _reader_of(self, person):
        return Reader(self.constants | person["state"] | person)

    def _follow_up(self, person, time, indicator):
        """How long a participant is followed in all, and whether that ends in the event."""
        longest = float(self.timing.get("at_most", math.inf))
        return (person[time], person[indicator]) if at_or_before(person[time], longest) else (longest, 0.0)

    def _last_news(self, person):
        """The time after which nothing about a participant is pending."""
        times = [max(due) for due in person["due"].values()]
        for pair in self.timing.get("events", {}).items():
            times.append(person["entry"] + self._follow_up(person, *pair)[0])
        return max([person["entry"], *times])

    def _known_of(self, person):
        """The columns that may be read, as they are known now."""
        lines, blanks = self.study["generate"], self.study.get("missing", {})
        complete = person | {name: math.nan for name in blanks if self._reader_of(person)(blanks[name])}
        seen, at_risk = {"row": person["row"]}, set()
        for column in self.timing.get("delay", {}):
            values = zip(np.atleast_1d(complete[column]), person["due"][column], strict=True)
            elements = [value if at_or_before(due, self.now) else PENDING for value, due in values]
            seen[column] = elements if np.ndim(person[column]) else elements[0]
        for time, indicator in self.timing.get("events", {}).items():
            seen[time], seen[indicator] = self._follow_up(person, time, indicator)
            if not at_or_before(person["entry"] + seen[time], self.now):
                seen[time], seen[indicator] = max(self.now - person["entry"], 0), 0.0
                at_risk |= {time, indicator}
        for name, line in lines.items():
            if name in seen:
                continue
            if is_drawn(tree(line)) or name in blanks:
                if not self.timing or name in ("entry", "arm", *self.timing.get("at_entry", [])):
                    seen[name] = list(complete[name]) if np.ndim(complete[name]) else complete[name]
            elif names_in(line) & lines.keys() <= seen.keys():
                try:
                    value = Reader(self.constants | person["state"] | seen)(line)
                except StillPending:
                    value = PENDING
                value = list(value) if np.ndim(value) else value
                seen[name] = PENDING if names_in(line) & at_risk else value
        return seen

    # Counts.

    def _counts_entries(self, target):
        counting = target.get("counting")
        return counting not in (
            "clock",
            *self.timing.get("delay", {}),
            *self.timing.get("events", {}).values(),
        )

    def _target(self, end):
        at = Reader(self.constants | self.state)(end["at"])
        return at if end.get("counting") == "clock" else math.ceil(at - 1e-9)

    def _has_entered(self, target, count):
        """Whether a look or an end counts entries, and has had them."""
        if len(self.people) < count or not self._counts_entries(target):
            return False
        return sum(self._reader_of(person)(target.get("counting", 1)) for person in self.people) >= count

    def _has_closed(self):
        """Whether an end by participants or by a condition has closed enrolment, or a stop in its place."""
        ends = filter(self._counts_entries, self.ends)
        return any(not self.is_open or self._has_entered(end, self._target(end)) for end in ends)

    def _time_to_reach(self, target, count):
        """When the clock, or the events or outcomes of those enrolled so far, will reach a count."""
        counting = target.get("counting")
        if self._counts_entries(target):
            return math.inf
        if counting == "clock":
            return count
        if counting in self.timing.get("delay", {}):
            times = [max(person["due"][counting]) for person in self.people]
        else:
            (time,) = (time for time, indicator in self.timing["events"].items() if indicator == counting)
            followed = [(person["entry"], *self._follow_up(person, time, counting)) for person in self.people]
            times = [entry + length for entry, length, has_event in followed if has_event]
        return sorted(times)[int(count) - 1] if len(times) >= count else math.inf

    # The course.

    def _go_on_to(self, at=None, look=None):
        """Enrol and wait until a look or the end, and return whether the look came first."""
        while not (look and self._has_entered(look, at)):
            look_time = self._time_to_reach(look, at) if look else math.inf
            end_times = [self._time_to_reach(end, self._target(end)) for end in self.ends]
            end_time, entry = max(min(end_times, default=math.inf), self.now), self._next_entry()
            if entry < math.inf and at_or_before(entry, min(look_time, end_time)):
                self._enrol(entry)
                continue
            falls_short = end_time == math.inf and not self._has_closed()
            if entry == math.inf and (falls_short or self._has_closed() or not self.is_open):
                last_news = max([self.now, *map(self._last_news, self.people)])
                if any(not self._counts_entries(end) and end["counting"] != "clock" for end in self.ends):
                    falls_short = end_time == math.inf or not at_or_before(end_time, last_news)
                end_time = min(end_time, last_news)
            if look_time < math.inf and at_or_before(look_time, end_time):
                self.now = look_time
                return True
            self.now, self.fell_short = end_time, falls_short
            return False
        return True

    def reader(self, analysis, **more):
        """What an analysis's rules read at the latest look, or at the end."""
        values = self.constants | self.state | more
        rows = analysis.get("rows", 1)
        earlier = values | self.state_before_the_look
        people = [person for person in self.sights[-1].people if Reader(earlier | person)(rows) == 1]
        return Reader(values, people, analysis.get("model"))

    def _see(self, at):
        self.state_before_the_look = self.state
        self.sights.append(Sight(at, self.now, list(map(self._known_of, self.people)), self.state))

    def _update(self, look, position):
        if self._accrual_adapts():
            rates = self._accrual(self.state)
            self.waited += _cumulative(*rates, self.now) - _cumulative(*rates, self.waiting_since)
            self.waiting_since = self.now
        ratio = self._ratio()
        for name, line in look.get("update", {}).items():
            value = self.reader(self.analysis, look=position)(line)
            if np.isnan(value).any():
                self.is_known = False
                return
            self.state = self.sights[-1].state = self.state | {name: value}
        if self._ratio() != ratio:
            self.free_places = {}

    def _judge(self, look, position, ignoring):
        for name, stop in look.items():
            if name in ("at", "counting", "update", *ignoring):
                continue
            stop = stop if isinstance(stop, dict) else {"if": stop, "then": "abandon"}
            holds = self.reader(self.analysis, look=position)(stop["if"])
            if math.isnan(holds):
                self.is_known = False
                return
            if holds:
                self.stop = name, stop["then"]
                return

    def walk(self, ignoring=()):
        for position, (at, look) in enumerate(self.looks):
            if not self._go_on_to(at, look):
                self._see(None)
                return self
            self._see(at)
            self._update(look, position)
            if self.is_known:
                self._judge(look, position, ignoring)
            if not self.is_known or (self.stop and self.stop[1] != "follow_up"):
                return self
            if self.stop:
                self.is_open = False
                break
        self._go_on_to()
        self._see(None)
        return self

    def outcomes(self, analysis):
        """The decisions and outputs of an analysis that ends where this trial did."""
        stopped_by, then = self.stop or (None, None)
        stops = {name for _, look in self.looks for name in look} - {"at", "counting", "update"}
        known = {name: float(name == stopped_by) for name in stops}
        outcomes = {}
        for name, rule in (self.study["decisions"] | analysis.get("decisions", {})).items():
            holds = self.reader(analysis, look=len(self.looks), **known | outcomes)(rule)
            holds = all_of(holds, negation(float(then == "abandon")))
            outcomes[name] = 1.0 if name == stopped_by else holds
        for name, line in self.study.get("outputs", {}).items():
            outcomes[name] = self.reader(analysis)(line)
        return outcomes
