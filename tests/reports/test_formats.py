import html
import os
import re
import shutil
import subprocess
import zipfile
from io import BytesIO
from xml.etree import ElementTree

import docx
import lxml.html
import matplotlib
import pandas as pd
import pytest
from matplotlib.figure import Figure

from calibrant.reports.appendix import build
from calibrant.reports.document import Bullets, Chart, Document, Paragraph, Part, Table
from calibrant.reports.formats.docx import as_docx
from calibrant.reports.formats.pdf import as_pdf
from calibrant.reports.render import write_appendix
from calibrant.results.files import checksum
from calibrant.results.ownership import Ledger
from calibrant.study.errors import InputError

AWKWARD = r'=1+1 <script>x</script> $\frac{a$ #panic() & 50% _u_ *b* "q" 体重'
MODEL = {"effect": "normal(0, 2)", "y": "normal(where(arm == 1, effect / 2, sqrt(abs(effect))^2), 4)"}


@pytest.fixture(scope="module")
def results(planted):
    return planted(
        {
            "title": AWKWARD + "\x01",
            "text": {"objective": AWKWARD, "discussion": "First.\n\nSecond."},
            "scenarios": [{"name": AWKWARD, "n": 100, "tau": 0}, {"name": "_other", "n": 400, "tau": 1.5}],
            "parameters": {"shift": "normal(0, 1)"},
            "estimands": {"effect": {"truth": "tau", "units": "$\\bad$ <µg>"}},
            "analyses": {"$a^$ <b>": {"model": MODEL}, "_second": {"model": MODEL}},
            "require": {"quantity": "success", "measure": "rate", "at_most": 0.025},
            "replicates": 200,
        }
    )


def test_html_is_self_contained_and_keeps_text_as_text(results):
    page = lxml.html.fromstring(write_appendix(results).read_text("utf-8"))
    assert page.findtext(".//h1").startswith(AWKWARD)
    assert not page.xpath("//script | //img | //*[@src]")
    ids = page.xpath("//@id")
    assert len(ids) == len(set(ids))
    assert {link[1:] for link in page.xpath("//a/@href")} <= set(ids)
    assert page.xpath("//math//mfrac")
    assert {"$a^$ <b>", "_second"} <= set(page.xpath("//svg//text/text()"))
    assert {"design prior", "analysis prior, for the estimand", "likelihood"} <= set(page.xpath("//p/text()"))
    prose = " ".join(page.xpath("//main//text()[not(ancestor::pre or ancestor::style)]"))
    assert not re.search(r"\b(nan|None(?! of)|inf|[a-z]+_[a-z]+|(term|fit|data|subset)\.\w+)\b", prose)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_pdf_has_contents_numbered_tables_and_text_as_text(results):
    read = subprocess.run(["pdftotext", write_appendix(results, "pdf"), "-"], capture_output=True, check=True)
    text = " ".join(read.stdout.decode().split())
    assert AWKWARD.removesuffix(" 体重") in text
    assert "Contents" in text
    assert all(f"{label}." in text for label in build(results).labels.values())


def test_word_has_real_tables_and_native_equations(results):
    path, document = write_appendix(results, "docx"), build(results)
    opened = docx.Document(path)
    assert AWKWARD in [paragraph.text for paragraph in opened.paragraphs]
    assert [len(table.rows) - 1 for table in opened.tables] == [len(x.rows) for x in document.every(Table)]
    assert len(opened.inline_shapes) == len(document.every(Chart))
    links = opened.element.xpath("//w:hyperlink/@w:anchor")
    assert links == opened.element.xpath("//w:bookmarkStart/@w:name")
    assert len(links) == len(document.parts)
    assert b"<m:f>" in zipfile.ZipFile(path).read("word/document.xml")


def test_wide_tables_share_a_landscape_section_with_their_heading():
    wide = [Table(key, "Wide.", ["abcdefghij"] * 14, [["abcdefghij"] * 14]) for key in "ab"]
    parts = [
        Part("First", [Paragraph("Text.")]),
        Part("Second", [Paragraph("Lead."), *wide, Bullets(["End."])]),
    ]
    document = Document("Title", "", parts)
    sections = docx.Document(BytesIO(as_docx(document))).sections
    assert [each.page_width > each.page_height for each in sections] == [False, True, False]
    assert next(sections[1].iter_inner_content()).text == "2. Second"
    assert len(re.findall(rb"/Type\s*/Page\b", as_pdf(document))) == 3


def test_parts_hold_full_numbers_and_replace_only_their_own_files(results):
    folder = write_appendix(results, "parts")
    (folder / "table-99-stale.csv").touch()
    Ledger(results.folder).add({"appendix-parts/table-99-stale.csv": checksum(folder / "table-99-stale.csv")})
    (folder / "notes.txt").touch()
    write_appendix(results, "parts")
    assert (folder / "notes.txt").exists()
    assert not (folder / "table-99-stale.csv").exists()
    bias = pd.read_csv(next(folder.glob("*-bias.csv")))
    assert bias["Bias"].tolist() == results.summary.query("measure == 'bias'").value.tolist()
    assert bias["Scenario"][0] == "'" + AWKWARD
    source = next(folder.glob("*-bias.tex")).read_text("utf-8")
    assert r"\$\textbackslash{}frac\{a\$ \#panic() \& 50\% \_u\_" in source
    drawings = [ElementTree.parse(path).getroot().tag for path in folder.glob("*.svg")]
    assert drawings == ["{http://www.w3.org/2000/svg}svg"] * len(build(results).every(Chart))


def test_the_same_results_give_the_same_page_whatever_the_users_settings(results):
    before = write_appendix(results).read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        assert write_appendix(results).read_bytes() == before
        assert matplotlib.rcParams["font.size"] == 30


def test_an_unknown_format_and_an_unwritable_file_are_refused(planted):
    results = planted({"replicates": 1})
    with pytest.raises(InputError, match="did you mean `docx`"):
        write_appendix(results, "doc")
    (results.folder / "appendix.html").mkdir()
    with pytest.raises(InputError, match="did not write"):
        write_appendix(results)


def test_in_a_notebook(results):
    assert "Failed or not converged" in repr(results)
    shown = lxml.html.fromstring(results._repr_html_())
    assert len(shown.xpath("//table")) == 5
    assert not shown.xpath("//script")
    figures = results.figures()
    assert set(figures) == {"scorecard", "bias-1", "coverage", "rates-1"}
    assert all(isinstance(figure, Figure) for figure in figures.values())


def test_a_grid_of_200_scenarios_stays_small(planted):
    grid = {"n": [50, 100, 200, 400, 800], "tau": [0, 0.5, 1, 1.5, 2], "sd": [1, 2], "rho": [0, 1, 2, 3]}
    path = write_appendix(planted({"scenarios": grid, "replicates": 30}))
    assert path.stat().st_size < 2_000_000
    assert len(lxml.html.parse(path).xpath("//figure[@id='bias']//tbody/tr")) == 200


PROBE = """<meta charset="utf-8"><iframe srcdoc="%s" width="%d" height="800" onload="
  const page = this.contentDocument, root = page.documentElement;
  const flat = [...page.querySelectorAll('svg, math, table')].filter(x => !x.getBoundingClientRect().height);
  const [above, below] = [...page.querySelector('mfrac').children].map(x => x.getBoundingClientRect());
  document.title = [root.scrollWidth - root.clientWidth, flat.length, above.top < below.top].join(' ');
"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [360, 1400])
def test_in_a_browser_nothing_overflows_and_fractions_are_stacked(results, tmp_path, width):
    page = html.escape(write_appendix(results).read_text("utf-8"))
    (probe := tmp_path / "probe.html").write_text(PROBE % (page, width), "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += [f"--user-data-dir={tmp_path / 'profile'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", probe.as_uri()]
    shown = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    assert "<title>0 0 true</title>" in shown
