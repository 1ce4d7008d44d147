"""Every view of the page shows markup as text, works by keyboard and fits a phone."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.actions import picture, write
from tests.samples import prose
from tests.serving import HOSTILE, serving


def test_markup_stays_text(visit, train):
    rows = [f'"{HOSTILE}{n}","{HOSTILE}"\n' for n in range(200)]
    Path("rows.csv").write_text("text,kind\n" + "".join(rows))
    fields = {"data__column": "text", "data__by": "kind", "model__block_size": 48}
    with serving(train("rows.csv", train__steps=60, train__out_dir=HOSTILE, **fields)) as server:
        page = visit(server)
        page.select_option("#category", HOSTILE)
        assert write(page, prompt=HOSTILE, count=2).startswith(HOSTILE)
        picture(page, "markup")
        for tab, part in (("look", ".alternative"), ("runs", "#run-detail svg")):
            page.click(f"#tab-{tab}")
            expect(page.locator(part).first).to_be_visible()
        assert page.text_content("#run-detail h2") == HOSTILE
        assert page.locator("main img").count() == 0


def test_the_keyboard_is_enough(server, visit):
    page = visit(server)
    for key in ("Tab", "Tab", "Tab", "T", "Control+Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("500 characters")
    for key in ("Shift+Tab", "Shift+Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".alternative").first).to_be_visible()
    for key in ("Tab", "Tab", "Tab", "Home", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#shaded")).to_have_attribute("aria-activedescendant", "c2")
    page.keyboard.press("ArrowDown")
    assert (
        page.locator("#shaded [aria-selected]").bounding_box()["y"]
        > page.locator("#c2").bounding_box()["y"]
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_view_fits_a_phone(server, visit, scheme):
    page = visit(server, viewport={"width": 340, "height": 700}, color_scheme=scheme)
    if not page.evaluate(f"matchMedia('(prefers-color-scheme: {scheme})').matches"):
        pytest.skip("Playwright cannot set this browser's colour scheme")
    write(page, prompt=prose(3))
    for tab, part in (("write", "#command"), ("look", ".strip"), ("runs", "#run-detail svg")):
        page.click(f"#tab-{tab}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        picture(page, f"phone-{scheme}-{tab}")
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).color"))[0])
    assert (red > 128) == (scheme == "dark")
