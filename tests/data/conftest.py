import pytest

from gpt_cli.reporting.reporter import Reporter


@pytest.fixture(autouse=True)
def _draw_no_pictures(monkeypatch):
    """Skips TensorBoard's pictures, a third of a tiny run's time. tests/reporting checks them."""
    monkeypatch.setattr(Reporter, "show_model", lambda *_: None)
