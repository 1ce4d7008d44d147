"""The Look view shows the model's own figures for a text, and branches from any character."""

import re

import pytest
from playwright.sync_api import expect

import gpt_cli
from tests.browser.actions import fill, held, look_at, picture, text_in_look, write
from tests.samples import gpt, prose
from tests.serving import slowed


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


def test_a_button_and_a_key_step_through_the_most_surprising(server, visit, run):
    page, text = visit(server), "The zat paints a qiver. Our cafj"
    scored = [(nats, at) for at, (_, nats) in enumerate(gpt_cli.load(run).inspect(text).characters)]
    order = sorted(scored[1:], reverse=True)
    look_at(page, text)
    page.click("#surprising")
    for key, rank in (("Shift", 0), ("n", 1), ("n", 2), ("Shift+N", 1)):
        page.keyboard.press(key)
        nats, at = order[rank]
        expect(page.locator("#shaded")).to_have_attribute("aria-activedescendant", f"c{at}")
        expect(page.locator("#readout")).to_contain_text(f"{nats:.2f} nats")


def test_the_page_and_the_terminal_give_one_figure_past_the_window(server, visit, run):
    page, text = visit(server), "That old bird follows the river. The cat greets"
    look_at(page, text)
    page.click("#c41")
    terminal = gpt("inspect", run, "--prompt", text[:41]).stdout
    chance = re.search(r"(?m)^  g +([\d.]+%)", terminal)[1]
    expect(page.locator(".alternative[aria-current=true]")).to_have_text(f"g{chance}")
    assert page.get_attribute("#c41", "title").endswith(f" {chance}")
    heads = re.findall(r"head \d: \d+% on \[(.)\] (\d+ back|itself)", terminal)
    expect(page.locator("#detail [aria-pressed] .muted")).to_have_text(
        [re.compile(f"“{re.escape(symbol)}”, {distance}$") for symbol, distance in heads]
    )


def test_undo_brings_back_the_list_that_an_alternative_replaced(server, visit, names_run):
    page = visit(server, names_run)
    write(page, count=5)
    items = page.locator(".items bdi").all_text_contents()
    page.locator(".items button").nth(2).click()
    page.click("#c0")
    page.locator(".alternative[aria-current=false]").first.click()
    expect(page.locator("#c0")).not_to_have_text(items[2][0])
    page.click("#look-undo")
    assert text_in_look(page) == items[2]
    page.click("#tab-write")
    expect(page.locator(".items bdi")).to_have_text(items)


def test_look_follows_the_writing_and_shows_what_was_written_at_stop(server, visit):
    page = visit(server)
    with slowed(server.store.model(None), 0.005):
        fill(page, length=10_000)
        page.click("#go")
        page.click("#tab-look")
        for _ in range(2):  # The second time, the text comes from an alternative.
            expect(page.locator("#shaded [role=option]")).to_have_count(0)
            expect(page.locator("#shaded")).to_have_text(re.compile(".{70}", re.DOTALL))
            page.click("#look-stop")
            shown = text_in_look(page)
            page.click("#tab-write")
            assert page.text_content("#output") == shown
            page.click("#tab-look")
            page.click("#c3")
            page.locator(".alternative[aria-current=false]").first.click()
        page.keyboard.press("Escape")


@pytest.mark.parametrize("late", [".alternative >> nth=1", "#c2"])
def test_a_late_answer_of_another_run_is_dropped(server, visit, names_run, late):
    page = visit(server)
    look_at(page, "The cat")
    expect(page.locator(".alternative").first).to_be_visible()
    with held(server, server.store.model(None)):
        page.click(late)
        page.select_option("#model", names_run.name)
    expect(page.locator("#shaded")).to_contain_text("Write something first")
    expect(page.locator("#detail")).to_be_empty()
    page.click("#tab-write")
    expect(page.locator("#output")).to_contain_text("Press Write for some items")


def test_a_text_keeps_its_category_and_a_failure_leaves_no_old_figures(
    server, visit, categories_run
):
    page, model = visit(server, categories_run), gpt_cli.load(categories_run)
    page.select_option("#category", "short")
    write(page, count=1)
    page.click("#tab-look")
    item = text_in_look(page)
    look_at(page, "Ж")
    expect(page.locator("#shaded")).to_contain_text("never seen 'Ж'")
    expect(page.locator("#detail")).to_be_empty()
    page.click("#look-undo")
    expect(page.locator("#look-category")).to_have_value("short")
    for category in ("short", "long"):
        page.select_option("#look-category", category)
        chance = dict(model.inspect(item, category).next)[model.tokenizer.end_token]
        expect(page.locator(".alternative:has-text('end')")).to_have_text(f"end{chance:.1%}")
    expect(page.locator("#symbols")).to_contain_text(re.compile("¶ marks .* § stands for"))


def test_hebrew_runs_from_the_right(server, visit, categories_run):
    page = visit(server, categories_run)
    look_at(page, "בדכלמ")
    for characters in ("#shaded span", ".strip >> nth=0 >> span"):
        first, last = (page.locator(f"{characters} >> text={letter}") for letter in "במ")
        assert first.bounding_box()["x"] > last.bounding_box()["x"]
    picture(page, "look-hebrew")
    page.click("#c1")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#shaded")).to_have_attribute("aria-activedescendant", "c2")


def test_on_a_phone_a_head_brings_what_it_looked_at_into_view(server, visit):
    page = visit(server, viewport={"width": 340, "height": 600})
    look_at(page, prose(20))
    page.locator("#detail [aria-pressed]").last.click()
    expect(page.locator("#shaded [style*='65%']").last).to_be_in_viewport()
