import shutil

import pytest
from serving import in_process
from synthetic import small, write_table
from synthetic_slides import PINK, PURPLE, write_slide

import histocl


@pytest.fixture
def lab(model, tmp_path):
    """A server of `model`, whose log is ``tmp_path / "cases"``."""
    client = in_process(model, tmp_path / "cases")
    yield client
    client.service.log.database.close()


@pytest.fixture(scope="session")
def _scan_model(tmp_path_factory, encoder):
    folder, rows = tmp_path_factory.mktemp("scans"), []
    for label, colour in (("pink", PINK), ("purple", PURPLE)):
        for seed in range(4):
            write_slide(folder / f"slides/{label}{seed}.tiff", colour=colour, seed=seed)
            rows.append({"slide_id": f"{label}{seed}", "label": label})
    histocl.extract(folder / "slides", folder / "features", encoder=encoder)
    table, options = write_table(folder / "t.csv", rows), {"settings": small("panel")}
    histocl.learn(folder / "model", table, tasks="stain", report=False, **options)
    return folder / "model"


@pytest.fixture
def scan_model(_scan_model, tmp_path):
    """A model that tells pink scans from purple ones."""
    return shutil.copytree(_scan_model, tmp_path / "scan-model")
