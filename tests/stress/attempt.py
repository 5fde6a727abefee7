"""One design, held to one relation."""

import traceback
import warnings
from dataclasses import dataclass

import calibrant
from stress.refusals import is_allowed
from stress.relations import RELATIONS
from stress.workspace import Difference, NothingToCompare, Refused, Workspace

RAN, REFUSED, EMPTY, FINDING = "ran", "refused", "nothing to compare", "finding"


@dataclass(frozen=True)
class Outcome:
    """`kind` tells one sort of finding from another, so that minimising does not drift to a different one."""

    status: str
    kind: str = ""
    detail: str = ""


def attempt(relation, design, folder):
    workspace = Workspace(folder)

    def finding(kind, text):
        return Outcome(FINDING, kind, "\n".join([*workspace.commands, "", text]))

    try:
        with warnings.catch_warnings(action="ignore"):
            RELATIONS[relation].check(design, workspace)
    except (Refused, calibrant.InputError) as refusal:
        if is_allowed(design, str(refusal)):
            return Outcome(REFUSED, detail=str(refusal))
        return finding("refusal", str(refusal))
    except NothingToCompare as reason:
        return Outcome(EMPTY, detail=str(reason))
    except Difference as difference:
        return finding("difference", str(difference))
    except Exception as error:
        return finding(type(error).__name__, traceback.format_exc())
    return Outcome(RAN)
