"""The manual's code runs, and its links lead somewhere.

Blocks marked `python` and `sh` run in order, a page at a time. A `python` block that starts with `# NAME.py` is saved
under that name instead. What needs a card, a server or minutes is marked `py`, `bash` or `console`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = 'set -e; tiledsl() { "$PYTHON" -P -m tiledsl.cli "$@"; }\n'


def run(command, folder):
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = ""
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh":
            run(["bash", "-c", COMMAND + code], tmp_path)
        elif saved := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / saved[1]).write_text(code)
        else:
            script += code
    if script:
        (tmp_path / "page.py").write_text(script)
        run([sys.executable, "page.py"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\(((?!https?:)[^)#\s]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
