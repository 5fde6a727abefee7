"""A child's time limit counts what it computes or sleeps, and not what a busy machine withholds."""

import operator
import time

import pytest

from calibrant.simulate.isolation.child import Lost, child, end_child


@pytest.fixture
def call():
    def call(function, seconds):
        child().call(int, [], [], 60)  # wait for it to start
        return child().call(operator.call, [function], [], seconds)

    yield call
    end_child()


def test_sleeping_and_computing_both_run_out_of_time(call):
    def spin():
        while True:
            pass

    assert call(lambda: time.sleep(60), 0.5) == Lost(None)
    assert call(spin, 0.5) == Lost(None)


def test_a_child_with_a_share_of_a_core_is_charged_for_that_share(call):
    def starved():
        """Compute for 0.6 s in all, over at least 2.4 s."""
        for _ in range(20):
            until = time.process_time() + 0.03
            while time.process_time() < until:
                pass
            time.sleep(0.09)
        return "done"

    assert call(starved, 2) == "done"
