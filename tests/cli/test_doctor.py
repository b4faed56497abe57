import json

from support.cli import tiledsl
from support.fake_cann import FakeCann
from tiledsl.cli import loading, selftest


def test_without_cann_the_emulator_is_offered(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "absent"))
    allows = tiledsl("doctor", "--json").json["allows"]
    assert allows["run kernels on the emulator"]
    assert not allows["run and time kernels on a card"]
    assert "Next: `tiledsl doctor --selftest`" in tiledsl("doctor").out


def test_a_missing_compiler_is_the_next_step(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    outcome = tiledsl("doctor")
    assert outcome.status == 0
    assert "no  run kernels on the emulator" in outcome.out
    assert "Next: install g++" in outcome.out


def test_a_toolkit_is_described(monkeypatch, tmp_path):
    FakeCann(tmp_path, monkeypatch, soc="Ascend910B1", old=True)
    text = tiledsl("doctor").out
    for fact in ("8.1.RC1", "stand-in version 1", "without aclrtCreateEventExWithFlag", "2 x Ascend910B1"):
        assert fact in text
    assert "yes run and time kernels on a card" in text


def test_the_self_test_knows_every_example():
    listed = {name if ":" in name else f"{name}:" for name, _ in selftest.example_commands()}
    files = sorted(selftest.examples_folder().glob("*.py"))
    assert files
    for path in files:
        own = [name for name, found in loading.kernels_in(path).items() if found.fn.__code__.co_filename == str(path)]
        for name in own:
            assert f"{path.name}:{name}" in listed or (len(own) == 1 and f"{path.name}:" in listed)


def test_the_self_test_writes_one_report(tmp_path):
    report = tmp_path / "report.json"
    for only in ("gelu", "cast f32 to f16", "Fixpipe to f32"):
        outcome = tiledsl("doctor", "--selftest", "--only", only, "-o", report, "--json")
        assert outcome.status == 0, outcome.err
        assert json.loads(report.read_text()) == outcome.json
        assert {check["status"] for check in outcome.json["checks"]} == {"passed"}
        assert (outcome.json["device"], outcome.json["complete"]) == ("emulator", True)


def test_the_self_test_reports_a_fault_on_the_card(monkeypatch, tmp_path):
    FakeCann(tmp_path / "cann", monkeypatch).fail("aclrtSynchronizeStreamWithTimeout", 507035)
    outcome = tiledsl("doctor", "--selftest", "--only", "cast f32 to f16", "-o", tmp_path / "report.json")
    assert outcome.status == 1
    assert "507035" in json.loads((tmp_path / "report.json").read_text())["checks"][0]["fault"]
