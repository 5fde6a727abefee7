import pytest

from calibrant.study.errors import Mistakes
from calibrant.study.load import load_leniently
from calibrant.study.requirements import check_summaries
from calibrant.study.resolve import resolve
from calibrant.study.scenarios import scenarios


@pytest.fixture
def checked(tmp_path):
    """The full check of a study's text: its trials, or an InputError with every mistake."""

    def check(text):
        path = tmp_path / "study.yaml"
        path.write_text(text, encoding="utf-8")
        study, problems = load_leniently(path)
        mistakes, trials = Mistakes(problems), []
        with mistakes.at():
            grid = scenarios(study)
            shared = {}
            trials = [resolve(study, scenario, mistakes, checked=shared) for scenario in grid]
            check_summaries(study, [scenario.values for scenario in grid], mistakes)
        if mistakes:
            raise study.source.error(mistakes)
        return trials

    return check
