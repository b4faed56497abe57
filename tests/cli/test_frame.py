import os
import subprocess
import sys

import pytest

from support import tuning
from support.cli import tiledsl
from tiledsl import cli
from tiledsl.cli import output
from tiledsl.errors import CheckError, InputError, Span


def test_no_arguments_shows_help():
    outcome = tiledsl()
    assert outcome.status == 0
    assert "Usage: tiledsl" in outcome.out


def test_version():
    assert tiledsl("--version").out.startswith("tiledsl 0.")


def test_usage_error_is_bad_input_and_still_json():
    outcome = tiledsl("rnu", "--json")
    assert outcome.status == 2
    assert "rnu" in outcome.json["error"]["cause"]


@pytest.mark.parametrize(
    ("error", "status"),
    [(CheckError("wrong", "mend it", Span("k.py", 3)), 1), (InputError("wrong"), 2), (OSError(13, "wrong", "f"), 2)],
)
def test_errors_have_a_status_and_no_traceback(monkeypatch, error, status):
    def fail(_):
        raise error

    monkeypatch.setattr(cli, "_dispatch", fail)
    outcome = tiledsl("run")
    assert (outcome.status, outcome.out) == (status, "")
    assert outcome.err.startswith("error: ")
    assert "wrong" in outcome.err


def test_json_is_alone_on_standard_output(monkeypatch):
    def noisy(_):
        print("hello")
        output.print_json({"time_us": float("nan"), "shape": (1, 2)})
        raise CheckError("wrong")

    monkeypatch.setattr(cli, "_dispatch", noisy)
    outcome = tiledsl("run", "--json")
    assert outcome.json == {"time_us": None, "shape": [1, 2]}
    assert "hello" in outcome.err


ADD = f"{tuning.__file__}:add", "--shape", "N=64"


@pytest.mark.parametrize(("command", "option"), [("compile", "--schedule"), ("autotune", "--space")])
def test_a_second_list_of_statements_is_refused(command, option):
    outcome = tiledsl(command, *ADD, option, "cores 2", f"{option}=buffers 1")
    assert outcome.status == 2 and "join their statements" in outcome.err


def test_other_options_may_repeat_and_the_last_value_counts():
    outcome = tiledsl("compile", *ADD, "--shape", "N=64", "--soc", "910b1", "--soc", "910b2", "--json", "--json")
    assert outcome.json["soc"] == "Ascend910B2"


def test_an_interrupted_command_still_prints_its_object(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("tiledsl.autotune.run.autotune", interrupted)
    outcome = tiledsl("autotune", *ADD, "--json")
    assert (outcome.status, outcome.json["error"]["type"]) == (130, "Interrupted")


def in_a_process(*command, **environment):
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)


MODULE = sys.executable, "-P", "-m", "tiledsl.cli"
NO_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize(
    ("environment", "shown"),
    [(NO_LOCALE, "café加".encode()), ({"PYTHONIOENCODING": "latin-1"}, b"caf\xe9\\u52a0")],
    ids=["C", "latin-1"],
)
def test_any_text_can_be_printed_in_any_locale(environment, shown, tmp_path):
    (tmp_path / "é.csv").write_text("Op Name,Task Duration(us)\ncafé加,5\n", encoding="utf-8")
    done = in_a_process(*MODULE, "profile", tmp_path / "é.csv", **environment)
    assert done.returncode == 0 and shown in done.stdout


def test_a_file_name_that_the_locale_cannot_spell_is_bad_input(monkeypatch):
    monkeypatch.setattr(cli, "_dispatch", lambda _: "加".encode("ascii"))
    outcome = tiledsl("autotune")
    assert outcome.status == 2 and "PYTHONUTF8=1" in outcome.err
