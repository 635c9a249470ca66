import os
from pathlib import Path

import pytest

from tests.export.solr_server import running_solr


@pytest.fixture(scope="package")
def solr(tmp_path_factory):
    if not os.environ.get("RANKLOOP_SOLR"):
        pytest.skip("RANKLOOP_SOLR is not set, so there is no Solr to try the export in")
    prefix = Path(os.environ["RANKLOOP_SOLR"]).resolve()
    with running_solr(prefix, tmp_path_factory.mktemp("solr")) as server:
        yield server
