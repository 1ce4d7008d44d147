"""The Runs view lists runs, and the page follows runs and servers that come and go."""

import re
import shutil
from pathlib import Path

from playwright.sync_api import expect

import gpt_cli
from tests.browser.actions import look_at, picture, text_in_look, write
from tests.samples import TINY, flags, start
from tests.serving import serving


def test_the_page_says_that_the_server_is_gone_and_recovers(visit, run):
    with serving(run / "best.safetensors") as server:
        page = visit(server)
        text = write(page, length=30)
        page.click("#tab-runs")
        expect(page.locator("#run-detail")).to_contain_text("no loss curve")
    page.click("#tab-look")
    expect(page.locator("#error")).to_contain_text("The server is gone")
    assert "cannot be read" not in page.text_content("body")
    picture(page, "server-gone")
    with serving(run / "best.safetensors", port=int(server.url.rpartition(":")[2])):
        assert text_in_look(page) == text
        expect(page.locator("#error")).to_be_hidden()


def test_a_new_run_is_listed_and_followed_until_it_stops(visit, run, text_file):
    shutil.copytree(run, "runs/first")
    endless = flags({"train.steps": 10**6, "train.eval_interval": 20})
    with serving("runs") as server:
        page = visit(server)
        page.click("#tab-runs")
        with start("train", text_file, *endless, "--time", "1h", "--out", "runs/live") as process:
            try:
                listed = page.locator("#run-list button:has-text('live')")
                expect(listed).to_contain_text(re.compile(r"loss [\d.]+, training"), timeout=60_000)
                expect(listed).not_to_have_text(listed.text_content())
                listed.click()
                notice = page.locator("#notice")
                expect(notice).to_contain_text(re.compile(r"Still training, at step [\d,]+, after"))
                picture(page, "training")
            finally:
                process.kill()
        expect(notice).to_contain_text("Stopped unfinished")


def test_the_page_follows_a_run_that_is_replaced_damaged_or_deleted(visit, run, classic_run):
    for name in "abc":
        shutil.copytree(run, f"runs/{name}")
    with serving("runs") as server:
        page = visit(server)
        look_at(page, "The cat ")
        expect(page.locator(".alternative").first).to_be_visible()
        shutil.copytree(classic_run, "runs/a", dirs_exist_ok=True)
        _, chance = gpt_cli.load(classic_run).inspect("The cat ").next[0]
        expect(page.locator(".alternative").first).to_contain_text(f"{chance:.1%}")

        Path("runs/b/best.safetensors").write_text("damaged")
        shutil.rmtree("runs/a")
        expect(page.locator("#error")).to_have_text("The run a is no longer there.")
        page.click("#tab-runs")
        expect(page.locator("#run-list button")).to_contain_text(["bcannot be read", "closs"])
        page.select_option("#model", "b")
        expect(page.locator("#notice")).to_contain_text("checkpoint of b cannot be read")
        page.select_option("#model", "c")
        page.click("#tab-write")
        assert len(write(page, length=20)) == 20


def test_a_sweep_is_grouped_and_plotted_as_compare_does(visit, text_file):
    settings = TINY | {"train.steps": 30, "train.eval_interval": 10}
    del settings["model.n_layer"]
    groups = gpt_cli.sweep(text_file, {"model.n_layer": [0, 1]}, settings, out="runs/s", seeds=2)
    with serving("runs") as server:
        page = visit(server)
        page.click("#tab-runs")
        expect(page.locator(".group > p")).to_have_text(
            [f"{each.label}: loss {each.best_loss:.3f} ± {each.spread:.3f}" for each in groups]
        )
        for number in range(2):
            expect(page.locator(f".sweep svg .series-{number}:has(circle)")).to_have_count(2)
        page.locator(".group button").last.click()
        expect(page.locator("#model")).to_have_value(f"s/{Path(groups[-1].runs[-1]).name}")
        picture(page, "sweep")
