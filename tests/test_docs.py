"""The manual's code runs and prints what the manual shows, its links lead somewhere, and its translations keep up.

Blocks marked `python` and `sh` run in order, a page at a time. A `python` block that starts with `# NAME.py` is saved
under that name instead. What needs a card, a server or minutes is marked `py`, `bash` or `console`.
A `text` block straight after a block that runs is its output, with `...` for what is left out.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]
ORIGINALS = {page: page.with_name(page.name.replace(".zh", "")) for page in PAGES if ".zh" in page.suffixes}
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
RUNNABLE = re.compile(r"^```(python|sh)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
COMMAND = 'set -e; tiledsl() { "$PYTHON" -P -m tiledsl.cli "$@"; }\n'


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def run(command, folder):
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def without_figures(output):
    """A command's output without its numbers and schedules, which move with the cost model."""
    return re.sub(r"\d[\d,.]*", "0", re.sub(r"\btile \w+=.*", "tile", output))


def assert_shows(shown, printed):
    lines = (line.split() for line in printed.splitlines())
    for line in shown.splitlines():
        assert line == "..." or line.split() in lines, f"{line!r} is not in its place in\n{printed}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`.*?`", "", FENCED.sub("", read(page))))


@each(page for page in PAGES if page not in ORIGINALS and RUNNABLE.search(read(page)))
def test_code_blocks_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = script_shows = ""
    for language, code, shown in RUNNABLE.findall(read(page)):
        if language == "sh":
            assert_shows(without_figures(shown), without_figures(run(["bash", "-c", COMMAND + code], tmp_path)))
        elif saved := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / saved[1]).write_text(code)
        elif "import torch" not in code or find_spec("torch"):
            script += code
            script_shows += shown
    if script:
        (tmp_path / "page.py").write_text(script)
        assert_shows(script_shows, run([sys.executable, "page.py"], tmp_path))


@each([*PAGES, ROOT / "examples/README.md"])
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each(page for page in PAGES if page.parent == ROOT)
def test_the_readme_lists_every_page(page):
    assert [other.name for other in PAGES if other.parent != ROOT and f"(docs/{other.name})" not in read(page)] == []


@each(ORIGINALS)
def test_a_translation_has_the_blocks_and_figures_of_its_original(page):
    translation, original = read(page), read(ORIGINALS[page])
    assert FENCED.findall(translation) == FENCED.findall(original)
    numbers = [set(re.findall(r"\d+(?:\.\d+)?", FENCED.sub("", text))) for text in (translation, original)]
    assert numbers[0] == numbers[1]
