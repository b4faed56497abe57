"""Keeps every test away from the real home, and skips those that need what this machine lacks."""

import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--kernels", type=int, help="how many kernels the differential tests generate, on fresh seeds")


@pytest.fixture(scope="session")
def build_cache(request, tmp_path_factory):
    """One build cache for the whole run, shared by its workers. `TILEDSL_TEST_CACHE` keeps one between runs."""
    base = tmp_path_factory.getbasetemp()
    run = base.parent if hasattr(request.config, "workerinput") else base
    folder = Path(os.environ.get("TILEDSL_TEST_CACHE") or run / "build-cache").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _new_home(patch, tmp_path_factory, build_cache):
    home = tmp_path_factory.mktemp("home")
    (home / "cache").symlink_to(build_cache)
    patch.setenv("TILEDSL_HOME", str(home))
    return home


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory, build_cache):
    """The home of fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEDSL_DEVICE", "emulator")
        yield _new_home(patch, tmp_path_factory, build_cache)


@pytest.fixture(autouse=True)
def tiledsl_home(request, tmp_path_factory, build_cache):
    """A `TILEDSL_HOME` with no stored winners. Only tests marked `card` may use a card."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("card"):
            patch.delenv("TILEDSL_DEVICE")
            _skip_without_card()
        yield _new_home(patch, tmp_path_factory, build_cache)


def _skip_without_card():
    from tiledsl.runtime.device import cards

    if not cards():
        pytest.skip("needs an Ascend card")


@pytest.fixture
def postgres_url():
    """The URL of a PostgreSQL database that tests may fill."""
    return os.environ.get("TILEDSL_TEST_POSTGRES") or pytest.skip("TILEDSL_TEST_POSTGRES is not set")
