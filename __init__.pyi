# The public names. `__init__.py` reads these lines too, and imports each name when it is first used.

from .commands.check import check as check
from .commands.fit import fit as fit
from .commands.init import init as init
from .commands.replay import replay as replay
from .commands.report import report as report
from .commands.run import run as run
from .commands.sbc import sbc as sbc
from .commands.solve import solve as solve
from .commands.summarize import summarize as summarize
from .reports.notebook import Results as Results
from .study.errors import InputError as InputError
from .study.keywords import Study as Study
from .study.keywords import load as load

__version__: str
