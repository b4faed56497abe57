"""Runs the files of an exported operator as they are, with the model as `pypto_pro` and the CPU as the card."""

import importlib.util
import sys
from contextlib import contextmanager

from support.pypto_model import installed


@contextmanager
def imported(export):
    """The export's test module. Whatever it imports from its own folders is forgotten afterwards."""
    (path,) = (path for path in export.files if path.name.startswith("test_"))
    search_path, known = list(sys.path), set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        with installed():
            spec = importlib.util.spec_from_file_location(path.stem, path)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            for owner in (module, importlib.import_module(f"{export.name}_golden")):
                owner._get_device = lambda: "cpu"
            yield module
    finally:
        sys.path[:] = search_path
        for name in set(sys.modules) - known:
            if name.startswith(("pypto_gym", f"{export.name}_golden", "precision_compare")):
                del sys.modules[name]


def run_tests(export, only=""):
    """Runs the exported tests whose names end in `only`, and gives their names."""
    with imported(export) as module:
        names = [name for name in vars(module) if name.startswith("test_") and name.endswith(only)]
        for name in names:
            getattr(module, name)()
    return names
