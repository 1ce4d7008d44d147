"""The Write view streams the same text as the command that it shows."""

import re

from playwright.sync_api import expect

from tests.browser.actions import by_command, fill, picture, write
from tests.samples import invented_names, prose
from tests.serving import serving, slowed, until


def test_a_text_can_be_written_continued_and_copied(server, visit, run):
    page = visit(server)
    picture(page, "write-empty")
    text = write(page, prompt="The cat", length=80)
    assert len(text) == 87 and text == by_command(page, run)
    longer = write(page, "#continue")
    assert len(longer) == 167 and longer.startswith(text) and longer == by_command(page, run)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    page.fill("#prompt", "")
    page.press("#prompt", "ControlOrMeta+v")
    expect(page.locator("#prompt")).to_have_value(longer)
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
        fill(page, length=10_000)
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


def test_items_are_labelled_new_or_seen(server, visit, names_run):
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
    assert [tag == "seen" for tag in tags] == [item in invented_names() for item in items]
    assert {"new", "seen"} <= set(tags)
    picture(page, "items")
    page.locator(".items button").nth(3).click()
    expect(page.locator("#shaded")).to_have_text(items[3] + "…")


def test_an_item_is_new_only_once(server, visit, names_run):
    page = visit(server, names_run)
    write(page, prompt="bbb", count=3, temperature=0)
    expect(page.locator(".tag")).to_have_text(["new", "repeat", "repeat"])
    expect(page.locator("#status")).to_have_text("3 items, 1 new")


def test_a_failure_to_label_items_gives_its_real_reason(server, visit, names_run, monkeypatch):
    monkeypatch.setattr("gpt_cli.web.page_data.CopyCheck", None)
    page = visit(server, names_run)
    write(page)
    expect(page.locator("#status")).to_contain_text("seen ones. The server failed.")


def test_continue_goes_past_a_stop_text_that_comes_first(server, visit, run):
    page = visit(server)
    text = write(page, prompt="The cat", temperature=0, length=30, stop_at=" ")
    assert text == "The cat"
    longer = write(page, "#continue")
    assert re.fullmatch(r"The cat \S+", longer) and longer == by_command(page, run)


def test_a_text_longer_than_any_request_goes_on_and_can_be_looked_at(visit, train):
    # Without layers and with a long window, a model scores so much text quickly.
    with serving(train(model__preset="classic", model__n_layer=0, model__block_size=512)) as server:
        page = visit(server)
        text = write(page, prompt=prose(800)[:20_000], length=20)
        longer = write(page, "#continue")
        assert len(longer) == 20_040 and longer.startswith(text)
        page.click("#tab-look")
        expect(page.locator("#readout")).to_contain_text("Only the last 20,000")
        assert page.text_content("#shaded").replace("↵", "") == longer[40:] + "…"


def test_the_text_run_and_options_outlast_a_click_a_reload_and_back(server, visit, names_run):
    page = visit(server, names_run)
    write(page, temperature=1.5)
    items = page.locator(".items bdi").all_text_contents()
    page.click("#tab-runs")
    page.click("#run-list [aria-pressed=true]")
    page.click("#tab-write")
    page.reload()
    expect(page.locator(".items bdi")).to_have_text(items)
    expect(page.locator("#model")).to_have_value(names_run.name)
    page.get_by_role("slider", name="Temperature", exact=True).fill("1.2")
    page.goto(f"{server.url}/icon.svg")
    page.evaluate("setTimeout(() => history.back(), 200)")  # The call must return before that.
    # In Firefox, a locator would wait in vain for this navigation to finish.
    page.wait_for_function("() => document.querySelector('#temperature-shown')?.value === '1.20'")
    assert page.evaluate("document.querySelector('#temperature').value") == "1.2"


def test_a_search_shows_its_finds_and_tries_as_it_goes(server, visit, names_run):
    page = visit(server, names_run)
    with slowed(server.store.model(names_run.name)):
        fill(page, match="ba.*o", count=128, seed=0)
        page.click("#go")
        expect(page.locator("#status")).to_have_text(re.compile(r"[1-9]\d* found in [\d,]+ tries…"))
        picture(page, "searching")
        page.click("#stop")
    expect(page.locator("#status")).to_have_text(re.compile(r"items?, .*found in [\d,]+ tries"))
    items = page.locator(".items bdi").all_text_contents()
    assert 0 < len(items) < 128 and all(re.fullmatch("ba.*o", item) for item in items)


def test_options_that_are_folded_away_are_named(server, visit, names_run):
    page = visit(server)
    fill(page, match=".*a")
    page.click("#more summary")
    page.select_option("#model", names_run.name)
    expect(page.get_by_text("In use: Must match")).to_be_visible()


def test_errors_name_the_pages_fields_and_cost_no_text(server, visit):
    page = visit(server)
    text = write(page, length=30)
    for fields, message in [
        ({"stop_at": "x" * 201}, "“Stop before” is too long. Shorten it to 200 characters."),
        ({"stop_at": "", "match": "zzz", "temperature": 0}, "Raise “Temperature”"),
        ({"match": "*a"}, "“Must match” is not a regular expression"),
        ({"match": "", "prompt": "Ж"}, "never seen 'Ж'"),
    ]:
        fill(page, **fields)
        page.click("#go")
        expect(page.locator("#error")).to_contain_text(message)
        assert "--" not in page.text_content("#error") and page.text_content("#output") == text
    picture(page, "error")
