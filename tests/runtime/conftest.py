import pytest

from support.fake_cann import FakeCann


@pytest.fixture
def cann(tmp_path, monkeypatch):
    return FakeCann(tmp_path / "cann", monkeypatch)
