"""Draw the manual's pictures again from the examples: `python scripts/gallery.py [EXAMPLE ...]`.

Each is one of the appendix's own figures. The README's picture of a first page needs Poppler's `pdftoppm`.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

import calibrant

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
DPI = 120
COLOURS = 64  # a palette of these makes a picture a third of the size
# For each example, the figure that the gallery shows and the replicates behind it.
PICTURES = {
    "shrinkage": ("bias-1", 2000),
    "logistic": ("scorecard", 400),
    "multi-arm": ("scorecard", 2000),
    "repeated-measures": ("bias-1", 400),
    "basket": ("bias-1", 400),
    "group-sequential": ("stopping", 2000),
    "event-driven": ("timeline", 1000),
    "goldilocks": ("sample-size", 400),
    "response-adaptive": ("allocation-1", 400),
    "platform": ("allocation-1", 400),
    "enrichment": ("duration", 1000),
    "re-estimation": ("sample-size", 1000),
    "dose-escalation": ("allocation-1", 1000),
    "hybrid-control": ("type-i-error-1", 2000),
    "meta-analytic-prior": ("prior-history", 200),
    "external-control": ("scorecard", 400),
    "propensity-interaction": ("love", 400),
    "propensity-estimators": ("scorecard", 200),
}
ON_THE_README = "hybrid-control"
TOP_OF_THE_PAGE = ["-x", "70", "-y", "70", "-W", "860", "-H", "935"]  # pixels at `DPI`, without the contents


def draw(example: str, runs: Path) -> None:
    """Run one example in a folder under `runs`, and save its picture."""
    figure, replicates = PICTURES[example]
    study, out = ROOT / "examples" / f"{example}.yaml", runs / example
    results = calibrant.run(study, out, replicates=replicates, workers=1, report=False)
    picture = DOCS / "gallery" / f"{example}.png"
    results.figures()[figure].savefig(picture, dpi=DPI)
    shrink(picture)
    if example == ON_THE_README:
        pdf, page = calibrant.report(out, "pdf"), DOCS / "appendix"
        command = ["pdftoppm", "-png", "-singlefile", "-r", str(DPI), *TOP_OF_THE_PAGE, pdf, page]
        subprocess.run(command, check=True)
        shrink(page.with_suffix(".png"))


def shrink(picture: Path) -> None:
    with Image.open(picture) as image:
        smaller = image.convert("RGB").quantize(COLOURS, Image.Quantize.FASTOCTREE)
    smaller.save(picture, optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", choices=PICTURES, help="by default, all")
    parser.add_argument("--runs", type=Path, help="a folder in which to keep the runs for next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.examples or PICTURES:
            draw(name, arguments.runs or Path(temporary))
