"""The page of `gpt serve`, in Chromium. With GPT_SCREENSHOTS=FOLDER, each state is pictured."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import gpt_cli
from tests.samples import flags, gpt, invented_names, prose, start, wait_for_step
from tests.serving import HOSTILE, serving, slowed, until

SCREENSHOTS = os.environ.get("GPT_SCREENSHOTS") and Path(os.environ["GPT_SCREENSHOTS"]).resolve()
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("GPT_CHROMIUM") or shutil.which("chromium")
    assert path, "Install Chromium, or name its program in GPT_CHROMIUM."
    with sync_playwright() as driver, driver.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture(scope="module")
def server(run, names_run):
    with serving(run, names_run) as server:
        yield server


@pytest.fixture
def visit(browser):
    """Any script error, dialog or request to elsewhere fails the test."""
    faults, contexts = [], []

    def visit(server, **options):
        contexts.append(
            browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        )
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        page.goto(server.url)
        expect(page.locator("#output")).to_contain_text("Press Write")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def picture(page, name):
    if SCREENSHOTS:
        page.screenshot(path=SCREENSHOTS / f"{name}.png")


def write(page, button="#go", **fields):
    for name, value in fields.items():
        page.fill(f"#{name}", str(value))
    with page.expect_response("**/page/command"):
        page.click(button)
    expect(page.locator("#same")).to_be_visible()
    return page.text_content("#output")


def by_command(page, run):
    _, command, _, *options = shlex.split(page.text_content("#command"))
    return gpt(command, run, *options).stdout.removesuffix("\n")


def test_write_continue_and_copy(server, visit, run):
    page = visit(server)
    picture(page, "write-empty")
    text = write(page, prompt="The cat", length=80)
    assert len(text) == 87 and text == by_command(page, run)
    longer = write(page, "#continue")
    assert len(longer) == 167 and longer.startswith(text) and longer == by_command(page, run)
    page.click("#copy")
    assert page.evaluate("navigator.clipboard.readText()") == longer
    picture(page, "write")


def test_known_words_reach_the_text_and_the_command(server, visit, run):
    page = visit(server)
    page.click("text=More options")
    page.check("#known-words")
    text = write(page, length=200, temperature=2)
    assert set(re.findall(r"(\w+)\W", text.lower())) <= set(re.findall(r"\w+", prose().lower()))
    assert "--known-words" in page.text_content("#command") and text == by_command(page, run)


def test_text_streams_in_and_stops(server, visit, run):
    page = visit(server)
    with slowed(server.store.model(None)) as passes:
        page.fill("#length", "10000")
        page.click("#go")
        expect(page.locator("#status")).to_have_text("Writing…")
        expect(page.locator("#output")).not_to_contain_text("Press Write")
        expect(page.locator("#output")).to_have_text(re.compile(".{20}", re.DOTALL))
        picture(page, "writing")
        text = write(page, "#stop")
        assert len(text) < 5000 and text == by_command(page, run)
        until(lambda: not server.scheduler.active_requests)

        passes.clear()
        page.click("#go")
        until(lambda: len(passes) > 10)
        page.close()
        until(lambda: not server.scheduler.active_requests)
        assert len(passes) < 2000


def test_look_shows_the_models_figures_and_branches(server, visit, run):
    page, model = visit(server), gpt_cli.load(run)
    page.click("#tab-look")
    expect(page.locator("#shaded")).to_contain_text("Write something first")
    picture(page, "look-empty")
    page.fill("#own-text", "The cat paints")
    page.click("#own-form button")
    page.click("#c8")
    (likeliest, chance), (second, _), *_ = model.inspect("The cat ").next
    expect(page.locator(".alternative").first).to_have_text(f"{likeliest}{chance:.1%}")
    expect(page.locator(".alternative[aria-current=true] .symbol")).to_have_text("p")
    heads = page.locator("#detail [aria-pressed]")
    strongest = model.inspect("The cat ").attention[1][1, -1]
    expect(heads.last).to_contain_text(f"Layer 2, head 2: {strongest.max():.1%}")
    picture(page, "look")
    heads.last.click()
    expect(page.locator(f"#c{strongest.argmax()}")).to_have_attribute("style", re.compile(": 65%"))
    picture(page, "look-head")
    page.locator(".alternative").nth(1).click()
    expect(page.locator("#shaded [role=option]")).to_have_count(9 + 500 + 1)
    assert page.text_content("#shaded").startswith(f"The cat {second}")


def test_items_are_marked_new_or_seen(server, visit, names_run):
    page = visit(server)
    page.click("#tab-runs")
    page.click(f"#run-list button:has-text('{names_run.name}')")
    expect(page.locator("#run-detail h2").first).to_have_text(names_run.name)
    expect(page.locator("#run-detail circle").first).to_be_visible()
    expect(page.locator("#run-detail dt:text-is('format') + dd")).to_have_text("lines")
    picture(page, "runs")
    page.click("#tab-write")
    write(page, count=40, seed=1)
    expect(page.locator(".tag")).to_have_count(40)
    items, tags = (page.locator(f".items {part}").all_text_contents() for part in ("bdi", ".tag"))
    assert items == by_command(page, names_run).split("\n")
    assert tags == ["seen" if item in invented_names() else "new" for item in items]
    assert set(tags) == {"new", "seen"}
    picture(page, "items")
    page.locator(".items button").nth(3).click()
    expect(page.locator("#shaded")).to_have_text(items[3] + "…")


def test_markup_stays_text(visit, train):
    rows = [f'"{HOSTILE}{n}","{HOSTILE}"\n' for n in range(200)]
    Path("rows.csv").write_text("text,kind\n" + "".join(rows))
    table = {"data__column": "text", "data__by": "kind", "model__block_size": 48}
    with serving(train("rows.csv", train__steps=60, train__out_dir=HOSTILE, **table)) as server:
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
    for key in ("Tab", "Tab", "Home", "ArrowRight", "ArrowRight"):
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
    write(page, prompt=prose(3))
    for tab, part in (("write", "#command"), ("look", ".strip"), ("runs", "#run-detail svg")):
        page.click(f"#tab-{tab}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        picture(page, f"phone-{scheme}-{tab}")
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).color"))[0])
    assert (red > 128) == (scheme == "dark")


def test_errors_are_shown_and_cost_no_text(visit, run):
    with serving(run / "best.safetensors") as server:
        page = visit(server)
        text = write(page, length=30)
        page.fill("#prompt", "Ж")
        page.click("#go")
        expect(page.locator("#error")).to_contain_text("never seen 'Ж'")
        assert page.text_content("#output") == text
        picture(page, "error")
        page.click("#tab-runs")
        expect(page.locator("#run-detail")).to_contain_text("no loss curve")
        picture(page, "runs-checkpoint")
    page.click("#tab-look")
    expect(page.locator("#error")).to_contain_text("Is gpt serve still running?")
    picture(page, "server-gone")


def test_a_run_that_is_training_is_followed(visit, text_file):
    endless = flags({"train.steps": 10**6, "train.eval_interval": 20})
    with start("train", text_file, *endless, "--out", "live") as process:
        try:
            wait_for_step(process, "live", 30)
            with serving("live") as server:
                page = visit(server)
                page.click("#tab-runs")
                expect(page.locator("#notice")).to_contain_text("Still training")
                expect(page.locator("#notice")).not_to_have_text(page.text_content("#notice"))
                picture(page, "training")
        finally:
            process.kill()
