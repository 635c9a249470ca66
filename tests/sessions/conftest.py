import pytest

from rankloop.demo.session_generator import generate_sessions


@pytest.fixture(scope="session")
def table():
    return generate_sessions(60, results=5, seed=1)
