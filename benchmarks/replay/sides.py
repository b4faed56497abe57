"""One side of a replay: a commit or the working tree, laid out as an importable package that needs no C++ build."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
_INSTALLED_AS = {"tiledsl": "tiledsl", "codegen": "tiledsl/codegen", "autotune": "tiledsl/autotune"}
_CORPUS_SOURCES = {"examples": "examples", "tests/support": "tests/support"}
_FOLDERS = _INSTALLED_AS | _CORPUS_SOURCES


class ReplayError(Exception):
    """A side cannot be read or run at all."""


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _git(repository, *arguments):
    done = subprocess.run(["git", "-C", repository, *arguments], capture_output=True)
    if done.returncode:
        raise ReplayError(f"git {arguments[0]} failed: {done.stderr.decode().strip()}")
    return done.stdout


def _files(repository, revision):
    """The contents of the files that a side needs, by path."""
    if revision is None:
        listed = _git(repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard", *_FOLDERS)
        paths = sorted(name for name in listed.decode().split("\0") if (repository / name).is_file())
        return {name: (repository / name).read_bytes() for name in paths}
    archive = _git(repository, "archive", "--end-of-options", revision, *_FOLDERS)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return dict(sorted((each.name, tar.extractfile(each).read()) for each in tar if each.isfile()))


def _save(file, data):
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(data))
    draft.replace(file)


class Side:
    """`revision` is None for the working tree. What is cached is keyed on the contents of files, not on a commit."""

    def __init__(self, repository, revision, scratch, cache, jobs):
        self.name, self._folder, self._cache, self._jobs = revision or "the working tree", scratch, cache, jobs
        self._files = _files(repository, revision)
        for name, contents in self._files.items():
            top = next(folder for folder in _FOLDERS if name.startswith(f"{folder}/"))
            file = scratch / _FOLDERS[top] / name.removeprefix(f"{top}/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(contents)
        shutil.copytree(HERE, scratch / "replay")

    def corpus(self, kernels, seed):
        """The cases by name. Commits with the same examples and generator share the corpus that the first one made."""
        sources = self._under(
            "examples/", "tiledsl/ops/", *(f"tests/support/{name}.py" for name in ("examples", "generated", "probes"))
        )
        file = self._cache / f"corpus-{_digest(sources, (HERE / 'corpus.py').read_bytes(), kernels, seed)}.json"
        if not file.exists():
            print(f"making the corpus with {self.name}", file=sys.stderr)
            jobs = [{"kernels": kernels, "seed": seed, "part": at, "parts": self._jobs} for at in range(self._jobs)]
            _save(file, dict(sorted(item for part in self._map("corpus", jobs) for item in part.items())))
        return json.loads(file.read_text())

    def recordings(self, cases):
        """What this side makes of each case, by name. Only cases that it has not seen are compiled."""
        compiler = self._under(*(f"{folder}/" for folder in _INSTALLED_AS))
        file = self._cache / f"recording-{_digest(compiler, (HERE / 'record.py').read_bytes())}.json"
        known = json.loads(file.read_text()) if file.exists() else {}
        if missing := {_digest(case): case for case in cases.values() if _digest(case) not in known}:
            print(f"compiling {len(missing)} cases with {self.name}", file=sys.stderr)
            known |= dict(zip(missing, self._map("record", list(missing.values())), strict=True))
            _save(file, known)
        return {name: known[_digest(case)] for name, case in cases.items()}

    def _under(self, *prefixes):
        return [(name, contents) for name, contents in self._files.items() if name.startswith(prefixes)]

    def _map(self, module, items):
        """The results of a module's `serve`, with the items shared among processes."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILEDSL_")}
        environment |= {"PYTHONPATH": f".{os.pathsep}tests", "PYTHONHASHSEED": "0", "TILEDSL_HOME": "home"}

        def run(part):
            command = [sys.executable, "-m", f"replay.{module}"]
            done = subprocess.run(
                command, input=json.dumps(part), cwd=self._folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                raise ReplayError(f"{self.name} cannot be run:\n{done.stderr}")
            return json.loads(done.stdout)

        count = min(self._jobs, len(items))
        with ThreadPoolExecutor(count) as pool:
            parts = list(pool.map(run, [items[at::count] for at in range(count)]))
        return [parts[at % count][at // count] for at in range(len(items))]
