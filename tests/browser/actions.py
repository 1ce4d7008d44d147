"""These functions act on the page as a user does. GPT_SCREENSHOTS=FOLDER pictures each state."""

import os
import shlex
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.samples import gpt
from tests.serving import until

SCREENSHOTS = os.environ.get("GPT_SCREENSHOTS") and Path(os.environ["GPT_SCREENSHOTS"]).resolve()


def picture(page, name):
    if SCREENSHOTS:
        page.screenshot(path=SCREENSHOTS / f"{name}.png")


def fill(page, **fields):
    """Fills in fields by their ids, with `_` for `-`, and unfolds More options if it must."""
    for name, value in fields.items():
        field = page.locator(f"#{name.replace('_', '-')}")
        if not field.is_visible():
            page.click("#more summary")
        if field.get_attribute("type") == "number":
            field.clear()  # In Firefox, Playwright would add to the number that is there.
        field.fill(str(value))


def write(page, button="#go", **fields):
    fill(page, **fields)
    page.click(button)
    expect(page.locator("#stop")).to_be_disabled()
    expect(page.locator("#same")).to_be_visible()
    return page.text_content("#output")


def look_at(page, text):
    page.click("#tab-look")
    if not page.is_visible("#own-text"):
        page.click("#own summary")
    page.fill("#own-text", text)
    page.click("#own-form button")


def text_in_look(page):
    """Waits until Look has scored its text, and returns that text."""
    expect(page.locator("#shaded [role=option]").last).to_have_text("…")
    return page.text_content("#shaded").removesuffix("…").replace("↵", "")


def by_command(page, run):
    _, command, _, *options = shlex.split(page.text_content("#command"))
    return gpt(command, run, *options).stdout.removesuffix("\n")


@contextmanager
def held(server, model):
    """Holds up the model's work until the block ends, so that its answers come late."""
    released = []
    hook = model.module.head.register_forward_hook(lambda *_: until(lambda: released))
    try:
        yield
    finally:
        released.append(True)
        hook.remove()
        until(lambda: not server.scheduler.active_requests)
