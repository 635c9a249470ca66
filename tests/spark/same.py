"""Whether two engines gave one result."""

import pytest


def assert_same(found, expected, path="result"):
    """Numbers to 1e-9, and everything else exactly."""
    if hasattr(expected, "to_dict"):
        assert type(found) is type(expected)
        found, expected = found.to_dict(), expected.to_dict()
    if isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key in expected:
            assert_same(found[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), (path, found, expected)
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{path}[{number}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-9), path
    else:
        assert found == expected, path
