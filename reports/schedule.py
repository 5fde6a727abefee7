"""Each analysis's looks and end, and the words for what they count."""

from collections.abc import Iterable, Sequence

from ..results.records import Schedule
from ..study.language.expression import Name, Node, Number, downstream, text
from ..study.schema import Analysis, End, Look, Stop, Study
from .numbers import plain, with_unit
from .rows import AnalysisKey

PARTICIPANTS, TIME, END = "participants", "time", "end"
NEVER = Number(0)  # the condition of a rule in the analysis that ignores it


class Schedules:
    """When the analyses of a run look at their trials, and how those trials end."""

    def __init__(self, study: Study, analyses: Sequence[str], records: Iterable[Schedule]) -> None:
        self.study, self.analyses = study, analyses
        self.records = {(record.scenario, record.analysis or ""): record for record in records}
        self.has_looks = any(map(self.looks, analyses))
        self.size_varies = self.has_looks or any(map(self.ends, analyses))
        self.has_clock = bool(study.timing and study.timing.entry)
        self.time_unit = study.timing.unit if study.timing else ""

    def spec(self, analysis: str) -> Analysis:
        """Return an analysis as the study states it. A propensity candidate has nothing of its own."""
        return self.study.analyses.get(analysis) or Analysis()

    def looks(self, analysis: str) -> list[Look]:
        return self.study.looks_of(self.spec(analysis))

    def ends(self, analysis: str) -> list[End]:
        return self.study.end_of(self.spec(analysis))

    def stops(self, analysis: str) -> list[tuple[str, Stop]]:
        """Return the stopping rules that an analysis obeys, once for each entry of its looks."""
        stops = [(name, stop) for look in self.looks(analysis) for name, stop in look.stops.items()]
        return [(name, stop) for name, stop in stops if stop.condition != NEVER]

    def ignored(self, analysis: str) -> set[str]:
        """Return the stopping rules that never hold, in an analysis that was added to ignore them."""
        if not self.spec(analysis).variant_of:
            return set()
        stated = {name for look in self.looks(analysis) for name in look.stops}
        decisions = self.study.decisions | self.spec(analysis).decisions
        return stated - dict(self.stops(analysis)).keys() - decisions.keys()

    def leads(self, analysis: str) -> bool:
        """Whether an analysis runs a course of its own, and does not follow another's."""
        return not self.spec(analysis).follows

    def adapts(self, analysis: str) -> bool:
        """Whether the looks of an analysis change the trial's state."""
        return any(look.update for look in self.looks(analysis))

    def follows_up(self, analysis: str) -> bool:
        """Whether one of an analysis's stops only ends enrolment."""
        return any(stop.then == "follow_up" for _, stop in self.stops(analysis))

    def counted(self, counting: Node | None) -> str:
        """Name what a `counting:` counts, such as "events", or return `TIME` for the clock."""
        timing, lines = self.study.timing, self.study.lines
        if counting is None or (counting == Name("participants") and "participants" not in lines):
            return PARTICIPANTS
        if counting == Name("clock") and "clock" not in lines:
            return TIME
        if timing and isinstance(counting, Name):
            if counting.id in timing.events.values():
                return "events" if len(timing.events) == 1 else f"events of {counting.id}"
            if counting.id in downstream(lines, timing.delay):
                return "outcomes" if len(timing.delay) == 1 else f"outcomes of {counting.id}"
        return f"participants with {text(counting).replace('==', '=')}"

    def unit(self, analysis: str) -> str:
        """Name what the looks of an analysis count."""
        looks = self.looks(analysis)
        return self.counted(looks[0].counting if looks else None)

    def heading(self, unit: str) -> str:
        """Head a column or an axis of counts or times."""
        words = f"{TIME} ({self.time_unit})" if unit == TIME and self.time_unit else unit
        return words[0].upper() + words[1:]

    def ends_at_its_label(self, analysis: str) -> bool:
        """Whether the end falls at the count that labels it, as where `n` participants are all that count."""
        is_by_size = self.unit(analysis) == PARTICIPANTS and not self.ends(analysis)
        return is_by_size and not self.follows_up(analysis)

    def is_look(self, key: AnalysisKey, label: float) -> bool:
        """Whether a label is that of a look. Folders with no schedules have only looks by participants."""
        return key not in self.records or label in self.records[key].looks

    def stage_name(self, key: AnalysisKey, label: float) -> str:
        """Name a stage within a column of counts. One label can stand for both a look and the end."""
        number = f"{label:,.12g}"
        if key not in self.records or label != self.records[key].end or self.ends_at_its_label(key[1]):
            return number
        return f"{number} or {END}" if self.is_look(key, label) else END

    def stage_names(self, key: AnalysisKey) -> list[str]:
        """Name each look of an analysis, and then its end."""
        return [*(f"{label:,.12g}" for label in self.records[key].looks), END]

    def in_words(self, label: float) -> str:
        """Name a stage for a sentence, as in "120 events", if all the analyses that have it agree."""
        phrases = set()
        for key, record in self.records.items():
            if label in record.looks or label == record.end:
                name, unit = self.stage_name(key, label), self.unit(key[1])
                count = self.amount(plain(label, 12), unit)
                if name.endswith(END):
                    count = "the end" if name == END else f"{count} or the end"
                phrases.add(count)
        if len(phrases) > 1:
            return f"the stage labelled {plain(label, 12)}"
        return phrases.pop() if phrases else self.amount(plain(label, 12), PARTICIPANTS)

    def amount(self, number: str, unit: str) -> str:
        """Join a number to what it counts: "120 events", "12 months" or "time 12"."""
        if unit != TIME:
            return with_unit(number, unit)
        return with_unit(number, self.time_unit) if self.time_unit else f"{TIME} {number}"
