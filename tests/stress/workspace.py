"""A folder in which one study is put through Calibrant's commands, and the ways in which that can end."""

import contextlib
import io
import sys
from unittest import mock

import pandas as pd
from ruamel.yaml import YAML

import calibrant
from stress import internals

BAD_INPUT = 2
NOT_SHOWN_TO_HOLD = 3


class Difference(AssertionError):
    """A relation does not hold."""


class Refused(Exception):
    """A command exited with status 2."""


class NothingToCompare(Exception):
    """The study ran, but left the relation nothing to check, as when no fit converged."""


def require(holds, message):
    if not holds:
        raise Difference(message)


class Workspace:
    """The studies and data files stay at the top of `folder`, to be kept if there is a finding."""

    def __init__(self, folder):
        self.folder = folder
        self.commands = []

    def write(self, study, name="study"):
        yaml = YAML()
        yaml.width = 10**6
        yaml.dump(study, self.folder / f"{name}.yaml")
        return f"{name}.yaml"

    def write_data(self, columns, name="data"):
        if any(column.shape[1] > 1 for column in columns.values()):
            raise NothingToCompare("a data file cannot hold a column of vectors")
        frame = pd.DataFrame({name: column[:, 0] for name, column in columns.items()})
        frame.to_csv(self.folder / f"{name}.csv", index=False)
        return f"{name}.csv"

    def command(self, *words):
        """Run `calibrant` with these arguments, and return its exit status."""
        arguments = ["calibrant", *map(str, words)]
        self.commands.append(" ".join(arguments))
        errors = io.StringIO()
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(errors),
            mock.patch.object(sys, "argv", arguments),
        ):
            try:
                internals.command_line()
            except SystemExit as stop:
                status = stop.code
        if status == BAD_INPUT:
            raise Refused(errors.getvalue())
        require(status in (0, NOT_SHOWN_TO_HOLD), f"the exit status is {status}")
        return status

    def run(self, study, name="study"):
        self.command("run", self.write(study, name), "--out", f"{name}-run", "--workers", 1, "--no-report")
        return calibrant.Results(self.folder / f"{name}-run")

    def fit(self, study, columns, name="study"):
        """The values of `fit.csv`, by analysis, quantity and measure."""
        data = self.write_data(columns, f"{name}-data")
        self.command("fit", self.write(study, name), data, "--out", f"{name}-fit")
        table = pd.read_csv(self.folder / f"{name}-fit" / "fit.csv")
        return {(row.analysis, row.quantity, row.measure): row.value for row in table.itertuples()}
