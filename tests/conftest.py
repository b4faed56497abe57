"""Keeps every test away from the real home, skips those that need what this machine lacks, and samples the sweeps."""

import gc
import os
from collections import defaultdict
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # each worker has a core, and the idle threads of torch and BLAS spin


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--kernels", type=int, help="how many kernels the differential tests generate, on fresh seeds")
    parser.addoption("--sample", action="store_true", help="run only a sample of the cases of each sweep")
    parser.addoption("--all", action="store_false", dest="sample", help="undo --sample, which scripts/test passes")


def pytest_configure():
    gc.set_threshold(50_000)  # the usual 700 suits a smaller heap


def pytest_collection_modifyitems(config, items):
    if config.option.sample and not config.option.kernels:
        places = defaultdict(dict)
        left_out = {item for item in items if not _in_sample(item, places)}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    gc.freeze()


def _in_sample(item, places):
    """`sweep(N)` keeps one case in N, on a diagonal of the parameters. `sweep(name=values)` keeps those values."""
    if not (sweep := item.get_closest_marker("sweep")):
        return True
    if sweep.kwargs:
        return all(item.callspec.params[name] in values for name, values in sweep.kwargs.items())
    seen = ((places[item.function, name], repr(value)) for name, value in item.callspec.params.items())
    return sum(known.setdefault(value, len(known)) for known, value in seen) % sweep.args[0] == 0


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
