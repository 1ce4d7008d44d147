"""These fixtures give a browser and a server to the tests of the page of `gpt serve`."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.samples import invented_names
from tests.serving import serving

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    """Starts Chromium, or else the Firefox that GPT_FIREFOX names."""
    with sync_playwright() as driver:
        if path := os.environ.get("GPT_FIREFOX"):
            browser = driver.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            path = os.environ.get("GPT_CHROMIUM") or shutil.which("chromium")
            assert path, "Install Chromium, or name its program in GPT_CHROMIUM."
            browser = driver.chromium.launch(executable_path=path)
        with browser:
            yield browser


@pytest.fixture(scope="session")
def categories_run(train, tmp_path_factory):
    """Returns a run on a list in Hebrew, whose categories are `long` and the smaller `short`."""
    hebrew = str.maketrans("bdklmnrstaeio", "בדכלמנרסתאהיו")
    names = [name.translate(hebrew) for name in invented_names()]
    rows = [f"{name},{'long' if len(name) > 2 else 'short'}\n" for name in names]
    csv_file = Path(tmp_path_factory.mktemp("tabular"), "names.csv")
    csv_file.write_text("name,kind\n" + "".join(rows), encoding="utf-8")
    return train(csv_file, data__column="name", data__by="kind", train__steps=60)


@pytest.fixture(scope="module")
def server(run, names_run, categories_run):
    with serving(run, names_run, categories_run) as server:
        yield server


@pytest.fixture
def new_page(browser):
    """Opens a blank page. Any script error, dialog or breach of its policy fails the test."""
    faults, contexts = [], []

    def new_page(**options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def visit(new_page):
    """Opens the page of a server. A request to anywhere else fails the test."""
    elsewhere = []

    def visit(server, run=None, **options):
        page = new_page(**options)
        page.on(
            "request", lambda sent: sent.url.startswith(server.url) or elsewhere.append(sent.url)
        )
        page.goto(server.url)
        expect(page.locator("#output")).to_contain_text("Press Write")
        if run:
            page.select_option("#model", run.name)
        return page

    yield visit
    assert not elsewhere
