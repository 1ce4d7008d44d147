from tests.data.conftest import _draw_no_pictures  # noqa: F401
