"""Every table of docs/performance.md. It takes about half an hour, on a machine that is otherwise idle."""

import commands
import engines
import plans
import propensity
import scale
from timing import show

if __name__ == "__main__":
    for module in (engines, plans, propensity, commands):
        print(f"\n{module.__doc__.splitlines()[0]}\n")
        show(module.measure())
    print(f"\n{scale.__doc__.splitlines()[0]}\n")
    scale.show(scale.measure())
