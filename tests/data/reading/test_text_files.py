"""Text files give the same text however they were saved, or a clear error."""

import codecs
import hashlib
import http.server
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.reading import download, file
from tests.loopback import serve, static_site
from tests.samples import (
    FIXTURES,
    assert_same_weights,
    corpus_from,
    flags,
    gpt_in_process,
    prose,
)

TEXT = prose(60) + "한국어 \U0001f600\t two  spaces \xa0\x00\x1a\x85\n"
SAVED = {
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "utf-16le": codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
    "utf-16be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "mixed": TEXT.replace(".\n", ".\r\n").replace("!\n\n", "!\r\r\n").encode(),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
}


def corpus_of(content, **data):
    Path("t.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return corpus_from(path="t.txt", split="tail", **data)


def whole(corpus):
    return corpus.vocabulary.decode(np.concatenate([corpus.train.ids, corpus.val.ids]))


@pytest.mark.parametrize("chunk", [7, 64, 2**20])
@pytest.mark.parametrize("kind", SAVED)
def test_a_file_gives_the_same_text_however_it_was_saved(kind, chunk, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", chunk)
    corpus = corpus_of(SAVED[kind])
    assert whole(corpus) == TEXT
    assert corpus.vocabulary.characters == "".join(sorted(set(TEXT)))
    assert corpus.vocabulary.decode(corpus.val.ids) == TEXT[int(len(TEXT) * 0.9) :]


def test_a_messy_file_gives_the_same_model(train):
    Path("clean.txt").write_bytes(TEXT.encode())
    messy = Path("мой текст 1.txt")
    messy.write_bytes(unicodedata.normalize("NFD", TEXT).replace("\n", "\r\n").encode("utf-16"))
    assert_same_weights(train("clean.txt", train__steps=1), train(messy, train__steps=1))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("plain “café”", "cp1252"), ("plain café", "latin-1"), ("plain 孙子兵法", "gbk")],
)
def test_other_encodings_are_named_not_guessed(text, encoding, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", 16)
    raw = ("x" * 40 + text + " more").encode(encoding)
    offset = next(at for at, byte in enumerate(raw) if byte > 127)
    with pytest.raises(GptError, match=rf"(?s)t\.txt .* offset {offset} .*data\.encoding"):
        corpus_of(raw)
    assert whole(corpus_of(raw, encoding=encoding)) == "x" * 40 + text + " more"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"%PDF-1.7\n1 0 obj", "a PDF"),
        (b"PK\x03\x04abc", "a zip"),
        (TEXT.encode("utf-16-le"), "UTF-16 without a BOM.*utf-16le"),
        ("only ascii here".encode("utf-16-be"), "UTF-16 without a BOM.*utf-16be"),
    ],
)
def test_what_is_not_text_is_refused_by_cause(content, cause):
    with pytest.raises(GptError, match=cause):
        corpus_of(content)


def test_utf16_without_a_bom_can_be_named():
    assert whole(corpus_of(TEXT.encode("utf-16-le"), encoding="utf-16le")) == TEXT


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def test_a_folder_is_read_in_natural_order_with_each_file_on_a_new_line():
    write_files({f"book/ch{n}.txt": f"<{n}>" for n in range(1, 13)})
    write_files(
        {"book/Ch13.txt": "<13>\n", "book/d/e": "<14>", "book/.x": "no", "book/.git/y": "no"}
    )
    assert whole(corpus_from(path="book")) == "\n".join(f"<{n}>" for n in range(1, 15))
    assert whole(corpus_from(path=["book/ch2.txt", "book/ch1.txt"])) == "<2>\n<1>"


@pytest.mark.posix
def test_links_and_strangers_metrics_are_text_and_only_our_runs_are_not(run):
    write_files({"texts/a/metrics.jsonl": "1", "texts/a/notes": "2", "elsewhere/b": "3"})
    Path("texts/linked").symlink_to(Path("elsewhere").resolve())
    Path("elsewhere/circle").symlink_to(Path("texts").resolve())
    shutil.copytree(run, "texts/run")
    shutil.copytree(FIXTURES / "format-1" / "modern", "texts/old run")
    assert whole(corpus_from(path="texts")) == "1\n2\n3"
    with pytest.raises(GptError, match=r"is a run, not a text.*--resume"):
        corpus_from(path="texts/run")


def test_every_repeated_data_flag_counts(text_file):
    write_files({"b.txt": "b" * 150 + "\n", "a.txt": "a" * 150})
    gpt_in_process(
        "train", text_file, "--data", "b.txt", "--data", "a.txt", "--out", "run", *flags()
    )
    assert [Path(path).name for path in gpt_cli.load("run").corpus.files] == ["b.txt", "a.txt"]


@pytest.mark.parametrize("chunk", [16, 2**20])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_stray_byte_is_shown_in_its_line_and_can_be_dropped(chunk, line_end, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", chunk)
    before, after = "un café\n" * 40 + "l'été", " arrive\nfin\n"
    raw = b"\x92".join(part.replace("\n", line_end).encode() for part in (before, after))
    message = r"(?s)line 41:\n  l'été\ufffd arrive\n.*errors ignore.*whole file.*data\.encoding"
    with pytest.raises(GptError, match=message):
        corpus_of(raw)
    assert whole(corpus_of(raw, errors="ignore")) == before + after


@pytest.mark.parametrize("content", ["", "a", "abcdefghij"])
def test_a_short_text_is_told_a_minimum_that_works(content, train):
    Path("t.txt").write_text(content)
    with pytest.raises(GptError, match=r"minimum is \d+") as refusal:
        train("t.txt", train__steps=1)
    minimum = int(str(refusal.value).split("minimum is ")[1].split(".")[0])
    Path("t.txt").write_text(prose()[:minimum])
    assert gpt_cli.load(train("t.txt", train__steps=1)).evaluate().characters >= 1


def test_a_text_past_the_limit_is_refused_unread():
    with Path("huge.txt").open("wb") as huge:
        huge.truncate(file.MAX_BYTES + 1)
    with pytest.raises(GptError, match="limit is 4 GB"):
        corpus_from(path="huge.txt")


def test_the_embedded_corpus_repeats_no_paragraph():
    paragraphs = whole(corpus_from(path="builtin:python-docs", split="tail")).split("\n\n")
    assert len(paragraphs) > 1000 and len(set(paragraphs)) > 0.99 * len(paragraphs)


@pytest.fixture
def url(text_file):
    with static_site(text_file.parent) as site:
        yield site.url + text_file.name


@pytest.mark.parametrize(
    ("declared", "sent", "error"),
    [
        (None, 1000, None),
        (None, 1001, "the limit is 4 GB"),
        (1001, 0, "the limit is 4 GB"),
        (1000, 999, "closed before the end"),
    ],
)
def test_a_download_is_saved_only_if_whole_and_within_the_limit(declared, sent, error, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            if declared:
                self.send_header("Content-Length", str(declared))
            self.end_headers()
            self.wfile.write(b"a" * sent)

    monkeypatch.setattr(download, "MAX_BYTES", 1000)
    monkeypatch.setattr(file, "MAX_BYTES", 1000)
    monkeypatch.setattr(file, "CHUNK_BYTES", 64)
    path = Path("t.txt")
    with serve(Handler) as server:
        if error:
            with pytest.raises(GptError, match=error):
                download.download(server.url, None, path)
            assert not path.exists()
        else:
            download.download(server.url, None, path)
            assert path.read_bytes() == b"a" * sent


def test_a_missing_corpus_is_downloaded_once_and_checked(url, text_file, train):
    with pytest.raises(GptError, match="SHA-256"):
        train("data/t.txt", data__url=url, data__sha256="0" * 64, train__steps=1)
    with pytest.raises(GptError, match=r"(?s)Could not download.*put it at .*data.t\.txt"):
        train("data/t.txt", data__url=url + ".gone", train__steps=1)
    assert not Path("data/t.txt").exists()
    sha256 = hashlib.sha256(text_file.read_bytes()).hexdigest()
    train("data/t.txt", data__url=url, data__sha256=sha256, train__steps=1)
    assert Path("data/t.txt").read_bytes() == text_file.read_bytes()
    train("data/t.txt", data__url=url + ".gone", train__steps=1)


def test_a_web_page_is_not_taken_for_the_file(url, train):
    listing = url.rpartition("/")[0] + "/"
    with pytest.raises(GptError, match="is a web page"):
        train("data/t.txt", data__url=listing, train__steps=1)
    assert not Path("data/t.txt").exists()


@pytest.mark.parametrize(
    ("text", "saved", "named"),
    [
        ("é\x81\x9d", "latin-1", "latin1"),
        ("𠀀€孙", "gb18030", "gbk"),
        ("é孙", "utf-16-le", "utf16"),
    ],
)
def test_encodings_are_as_wide_as_a_browsers(text, saved, named):
    Path("t.txt").write_bytes(f"{text}{prose(9)}".encode(saved))
    assert set(text) <= set(corpus_from(path="t.txt", encoding=named).vocabulary.characters)
