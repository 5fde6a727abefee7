"""The tutorial notebook is executed in a real kernel, with fewer replicates."""

from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient

import calibrant
from calibrant.simulate.running.data_files import DATA_FILES

NOTEBOOK = Path(__file__).parents[1] / "docs" / "tutorial-notebook.ipynb"


def test_the_notebook_audits_bambi_against_advi_and_statsmodels_in_under_30_lines(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(bool(line.strip()) for cell in cells for line in cell.source.splitlines()) < 30
    (run,) = [cell for cell in cells if "replicates=50" in cell.source]
    run.source = run.source.replace("replicates=50", "replicates=2, workers=1")

    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()

    assert "text/html" in run.outputs[-1].data and "advi" in cells[-2].outputs[-1].data["text/plain"]
    assert not (tmp_path / "multilevel" / DATA_FILES).exists()  # PyTensor's cache is not the study's data
    results = calibrant.Results(tmp_path / "multilevel")
    nuts, advi, reml = (results.rows("tau=0.5", name) for name in ("nuts", "advi", "reml"))
    assert "probable" in advi and "probable" not in reml
    assert nuts["sample_size"].nunique() == 2 and nuts["sample_size"].equals(reml["sample_size"])
    # Bambi's priors are weak, so its posterior mean lies well within a standard error of the REML estimate.
    assert (np.abs(nuts["arm.estimate"] - reml["arm.estimate"]) < 0.3 * reml["arm.se"]).all()
    assert (advi["arm.se"] < nuts["arm.se"]).all()  # a mean-field approximation ignores correlation
    np.testing.assert_allclose(nuts["1|site_sigma.estimate"], reml["1|site_sigma.estimate"], rtol=0.4)
