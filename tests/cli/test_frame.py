import pytest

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
