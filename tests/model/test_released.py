"""Model folders that a release wrote. They are never written again: every later one must open them.

`forest` has PCA and a text feature, and knows its numbered queries by their rows. `linear` reads
missing numbers as 0, and knows its queries by their ids.
"""

import json
from pathlib import Path

import pytest

import rankloop as rl

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("released/*/*/manifest.json"))


def test_version_1_is_among_them():
    assert [folder.name for folder in FOLDERS if folder.parent.name == "v1"] == ["forest", "linear"]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_model_gives_its_recorded_results(cli, folder, tmp_path):
    rows = folder.parent / "rows.csv"
    expected = json.loads((folder.parent / "expected.json").read_text())[folder.name]
    model = rl.load(folder)
    assert model.score(rows).tolist() == pytest.approx(expected["scores"], rel=1e-9)
    assert model.seen(rl.read(rows)).tolist() == expected["seen"]
    assert "bm25" in cli("inspect", folder).stdout
    result = cli.json("evaluate", rows, "--model", folder)
    assert result["seen_queries"] == {folder.name: sum(expected["seen"])}
    cli("rank", folder, rows, "--out", tmp_path / "ranked.csv")
    cli("export", folder, "--format", "onnx", "--out", tmp_path / "model.onnx")
