"""Every test builds into one cache of its own, so a model that several use is built once."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("EGGJA_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture
def program(tmp_path):
    """Writes a program's text, and gives its path."""

    def write(text):
        path = tmp_path / "p.eggja"
        path.write_text(text)
        return path

    return write
