"""The page of `gpt export --to web` works in Chromium, with the real ONNX Runtime Web."""

import base64
import functools
import gzip
import json
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

import gpt_cli
from gpt_cli import GptError
from gpt_cli.inference.export import to_web, web_runtime
from tests.browser.actions import picture
from tests.loopback import static_site
from tests.samples import FIXTURES, ROOT, gpt, invented_names, prose

RUNTIME = Path(os.environ.get("GPT_RUNTIME", ROOT / ".venv/node_modules/onnxruntime-web")).resolve()
MARKUP = "<!--<script></script><img src=x onerror=alert(1)>$title"


@pytest.fixture(scope="module", autouse=True)
def _trace_each_model_once():
    """Traces each model only once, as that takes seconds and most tests export the same one."""
    traced, trace_step = {}, to_web.trace_step

    def trace_once(module):
        key = sum(weight.sum().item() for weight in module.parameters())
        if key not in traced:
            traced[key] = trace_step(module)
        return traced[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(to_web, "trace_step", trace_once)
        yield


@pytest.fixture
def cdn(monkeypatch, tmp_path):
    """Stands in for the CDN, with a copy of the package that a test may damage."""
    for name in web_runtime.SHA256:
        (tmp_path / "cdn" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(RUNTIME / name, tmp_path / "cdn" / name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with static_site(tmp_path / "cdn") as site:
        monkeypatch.setattr(web_runtime, "URL", site.url)
        yield site


@pytest.fixture
def visit(new_page):
    """Opens an exported page. `page.sent` lists its requests."""

    def visit(address, **options):
        page = new_page(permissions=["clipboard-read", "clipboard-write"], **options)
        page.sent = []
        page.on("request", lambda sent: sent.url[:4] == "http" and page.sent.append(sent.url))
        page.goto(address if isinstance(address, str) else address.resolve().as_uri())
        return page

    return visit


@pytest.fixture(scope="module")
def list_run(train, tmp_path_factory):
    """Returns a run on a list with two categories.

    The run's name is markup, as are the name and the items of one category.
    """
    rows = [{"name": name, "kind": "plain"} for name in invented_names()]
    rows += [{"name": f"</script><b>{name}", "kind": MARKUP} for name in invented_names(300, 1)]
    path = tmp_path_factory.mktemp("list") / "names.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = path.parent / "<i>names & $script"
    settings = {"data__column": "name", "data__by": "kind", "model__block_size": 24}
    return train(path, **settings, train__steps=150, train__batch_size=32, train__out_dir=out)


@pytest.fixture
def chinese_run(train):
    """Returns a run with over 256 characters, of which some lie outside Unicode's first plane."""
    rng = random.Random(0)
    characters = [chr(first + n) for first in (0x4E00, 0x20000) for n in range(200)]
    words = ["".join(rng.choices(characters, k=3)) for _ in range(300)]
    Path("book.txt").write_text("".join(rng.choices(words, k=3000)), encoding="utf-8")
    return train("book.txt", train__steps=40, model__n_layer=1)


@pytest.fixture
def text_with_categories(train):
    for name, text in {"quiet": prose(200).lower(), "loud": prose(200).upper()}.items():
        Path("texts").mkdir(exist_ok=True)
        Path("texts", f"{name}.txt").write_text(text, encoding="utf-8")
    return train("texts", data__by="file", train__steps=60, model__preset="classic")


def export(run, **options):
    return gpt_cli.export(run, "web", "out", **options or {"runtime": RUNTIME}) / "index.html"


def write(page, category=None, **fields):
    """Fills in the form, and returns the samples once they are finished."""
    if category:
        page.select_option("#category", label=category)
    for name, value in fields.items():
        page.fill(f"#{name}", str(value))
    page.click("#go")
    expect(page.locator("#copy")).to_be_enabled(timeout=60_000)
    return page.locator("#output > div").all_text_contents()


@pytest.mark.parametrize(
    "which",
    ["run", "classic_run", "chinese_run", "text_with_categories", "format-1", "format-2"],
)
def test_greedy_text_is_that_of_gpt_sample_past_the_window_too(which, request, visit):
    old = {"format-1": FIXTURES / "format-1/modern", "format-2": FIXTURES / "format-2/packed"}
    run = old.get(which) or request.getfixturevalue(which)
    model, page = gpt_cli.load(run), visit(export(run))
    length, category = 3 * model.config.model.block_size, next(iter(model.categories), None)
    (long,) = model.generate(length=length, category=category, seed=0)
    for prompt in ("", long[:3], long):
        expected = model.generate(prompt, length=length, temperature=0, category=category)
        assert write(page, category, prompt=prompt, length=length, temperature=0) == expected
    assert not page.sent


def test_a_list_follows_its_category_and_markup_stays_text(list_run, visit):
    model, page = gpt_cli.load(list_run), visit(export(list_run))
    assert page.title() == page.text_content("h1") == list_run.name
    assert page.locator("#category option").all_text_contents() == ["Any", "plain", MARKUP]
    assert len(write(page)) == 24
    assert set(page.locator(".tag").all_text_contents()) == {"plain", MARKUP}
    picture(page, "exported-list")

    for category, prompt in [("plain", ""), ("plain", "ko"), (MARKUP, "")]:
        expected = model.generate(prompt, temperature=0, category=category, num_samples=2)
        assert write(page, category, prompt=prompt, count=2, temperature=0) == expected
    assert expected[0].startswith("</script><b>")
    assert page.locator("b, i, img:not(h1 img)").count() == 0
    page.click("#copy")
    expect(page.locator("#status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == "\n".join(expected)


def test_items_come_with_the_models_own_probabilities(list_run, visit):
    page = visit(export(list_run))
    items = write(page, "plain", count=1000, temperature=1)
    theirs = gpt_cli.load(list_run).generate(num_samples=4000, temperature=1, category="plain")
    for measure in (lambda item: len(item) <= 4, lambda item: item[0] in "bdk"):
        ours, expected = (sum(map(measure, each)) / len(each) for each in (items, theirs))
        assert ours == pytest.approx(expected, abs=0.08)


def test_the_file_holds_no_path_and_no_item(list_run):
    text = export(list_run).read_text("utf-8")
    pieces = re.findall(r'data-file="model">([^<]*)<', text)
    held = gzip.decompress(b"".join(map(base64.b64decode, pieces)))
    held += re.sub(r"data-file=[^<]*", "", text).encode()
    items = [name for name in invented_names() if len(name) == 8]
    for private in (list_run.parent, ROOT, "site-packages", "names.jsonl", *items):
        assert str(private).encode() not in held


def test_the_page_works_by_keyboard_and_can_be_stopped(run, visit):
    page = visit(export(run), viewport={"width": 375, "height": 700}, color_scheme="dark")
    page.fill("#length", "100000")
    page.fill("#prompt", "Our cafe\u0301")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#output")).to_contain_text(re.compile("Our café.{200}", re.S))
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_have_text("Stopped.")
    stopped_at = page.text_content("#output")
    time.sleep(0.3)
    assert page.text_content("#output") == stopped_at and len(stopped_at) < 100_000
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    picture(page, "exported-phone")

    page.click("#go")  # A second Write replaces the first, even while that is under way.
    assert len(write(page, prompt="", length=30)[0]) == 30
    page.fill("#prompt", "Ωmega")
    page.click("#go")
    expect(page.locator("#error")).to_contain_text('never seen "Ω"')


@pytest.mark.parametrize("is_hosted", [False, True])
def test_the_default_page_takes_only_its_runtime_from_the_cdn(run, cdn, visit, is_hosted):
    path = export(run, offline=False)
    assert path.stat().st_size < 500_000 and not cdn.requests
    with static_site(path.parent) as host:
        page = visit(host.url if is_hosted else path)
        expected = gpt_cli.load(run).generate("The ", length=40, temperature=0)
        assert write(page, prompt="The ", length=40, temperature=0) == expected
    assert set(page.sent) - {host.url} == {cdn.url + name for name in web_runtime.SHA256}
    picture(page, "exported-text")


@pytest.mark.parametrize("damage", [Path.unlink, functools.partial(Path.write_text, data="0")])
def test_a_missing_or_altered_runtime_is_named_and_never_used(run, cdn, visit, damage):
    damage(Path("cdn", web_runtime.SCRIPT))
    with pytest.raises(GptError, match="runtime node_modules"):
        export(run, offline=True)
    with pytest.raises(GptError, match=f"does not hold {web_runtime.SCRIPT}"):
        export(run, runtime="cdn")
    assert not Path("out").exists()

    page = visit(export(run, offline=False))
    expect(page.locator("#error")).to_contain_text("needs ONNX Runtime Web from 127.0.0.1")
    picture(page, "exported-no-runtime")


def test_offline_downloads_the_runtime_once_and_the_page_then_needs_no_network(run, cdn, visit):
    gpt_cli.export(run, "web", "first", offline=True)
    page = visit(export(run, offline=True), offline=True)
    assert len(write(page, length=20)[0]) == 20
    assert len(cdn.requests) == 2 and not page.sent


def test_a_page_that_was_cut_short_says_so(run, visit):
    path = export(run)
    path.write_bytes(path.read_bytes()[:2_000_000])
    expect(visit(path).locator("#error")).to_contain_text("A part of this page is missing")


def test_the_command_writes_one_file_and_warns_of_quoting(train):
    run = train(model__preset="classic", model__n_layer=0)
    shutil.copy(run / "best.safetensors", "best.safetensors")
    done = gpt("export", "best.safetensors", "--to", "web", "--out", "out", "--runtime", RUNTIME)
    assert done.stdout == f"{Path('out/index.html')}\n"
    assert "can quote what it has read" in done.stderr
    assert "<title>best</title>" in Path("out/index.html").read_text("utf-8")


def test_the_manuals_javascript_writes_items(names_run):
    gpt_cli.export(names_run, "onnx", "onnx-model")
    (code,) = re.findall(r"(?s)```js\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"))
    Path("sample.mjs").write_text(code, encoding="utf-8")
    Path("node_modules").symlink_to(RUNTIME.parent)
    printed = subprocess.check_output(["node", "sample.mjs"], text=True)
    assert re.fullmatch(r"([a-z]*\n){5}", printed) and len(printed) > 10
