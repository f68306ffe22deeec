import pytest
from product import gradwatch, on_a_host


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    path = tmp_path_factory.mktemp("pack") / "pack.pyz"
    gradwatch("pack", "--python=3.11.7", "--output", path)
    return path


@pytest.fixture(scope="session")
def brought_home(packed, new_python):
    done = on_a_host(new_python, packed, "--op=relu")
    assert done.returncode == 0, done.stderr
    assert "cuda: not run" in done.stderr
    return packed.parent / "gradwatch-results"
