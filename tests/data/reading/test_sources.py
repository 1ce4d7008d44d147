"""Several files, patterns, archives and stdin all give the text that they hold."""

import bz2
import gzip
import lzma
import os
import shutil
import zipfile
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.reading import file, text_files
from tests.samples import (
    TINY,
    assert_same_weights,
    flags,
    gpt_in_process,
    items_of,
    metrics,
    prose,
    read,
)

CHAPTERS = {f"book/ch{n}.txt": prose(40, seed=n).encode() for n in (1, 2, 10)}
CLUTTER = {
    "book/cover.PNG": b"\x89PNG\r\n",
    "book/theme.mp3": b"ID3\xff\xfb",
    "book/notes.pdf": b"%PDF-1.4",
    "book/__pycache__/a.cpython-311.pyc": b"\xa7\r\r\n",
    "book/a.out": b"\x7fELF\2\1\1" + bytes(9),
    "book/Thumbs.db": b"\xd0\xcf\x11\xe0",
    "book/desktop.ini": "[.ShellClassInfo]".encode("utf-16"),
}


def folder(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    return "book"


def archive(files, name="book.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as out:
        for member in sorted(files):
            out.writestr(member, files[member])
    return name


@pytest.fixture
def expected():
    return read(folder(CHAPTERS))[0].hashes


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_the_same_text(suffix, module, expected):
    Path(f"book/ch2.txt.{suffix}").write_bytes(module.compress(CHAPTERS["book/ch2.txt"]))
    assert read("book")[0].hashes == expected  # as a copy, it is left out
    Path("book/ch2.txt").unlink()
    assert read("book")[0].hashes == expected
    Path(f"a.csv.{suffix}").write_bytes(module.compress(b"name\nAl\nBo\n"))
    assert sorted(items_of(read(f"a.csv.{suffix}")[0])) == ["Al", "Bo"]

    Path(f"cut.{suffix}").write_bytes(module.compress(prose().encode())[:-20])
    with pytest.raises(GptError, match=f"Cannot unpack cut.{suffix}"):
        read(f"cut.{suffix}")


@pytest.mark.parametrize("holder", [folder, archive])
def test_what_is_not_text_is_left_out_counted_and_named(holder, expected):
    hidden = {"book/.DS_Store": b"\xff"} | (
        {"__MACOSX/ch1.txt": b"\xff"} if holder is archive else {}
    )
    corpus, remarks = read(holder(CHAPTERS | CLUTTER | hidden))
    assert corpus.hashes == expected and "Left out 7 of the files, as they are not text" in remarks
    assert all(str(Path(name)) in remarks for name in CLUTTER)


@pytest.mark.parametrize("holder", [folder, archive])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("old.txt", "un\ncafé".encode("cp1252"), "old.txt is not utf-8.*line 2"),
        ("wide", "some text".encode("utf-16-le"), "data.encoding utf-16le"),
        ("more.docx", b"PK\3\4\0\0", "more.docx is a .docx document"),
        ("more.epub", b"PK\3\4\0\0", "more.epub is a .epub document"),
    ],
)
def test_text_that_cannot_be_read_still_stops_the_run(holder, name, content, message):
    with pytest.raises(GptError, match=message):
        read(holder(CHAPTERS | {f"book/{name}": content}))


def test_the_one_csv_file_in_an_archive_is_read_as_tabular_data():
    corpus, _ = read(archive({"names.csv": b"name\nAl\nBo\n", "logo.png": b"\x89PNG"}))
    assert sorted(items_of(corpus)) == ["Al", "Bo"]


def test_the_limit_counts_unpacked_bytes(monkeypatch):
    for module in (file, text_files):
        monkeypatch.setattr(module, "MAX_BYTES", 2**21)
    Path("a.gz").write_bytes(gzip.compress(b"a" * 2**24) + b"damaged, but never reached")
    Path("b.xz").write_bytes(lzma.compress(b"b" * (2**20 + 1)))
    for paths in ("a.gz", archive({"a": b"a" * 2**22}), ["b.xz", "b.xz"]):
        with pytest.raises(GptError, match="the limit is 4 GB"):
            read(paths)


@pytest.mark.parametrize(
    "pattern", ["book/ch*.txt", "*/*", "**/*.txt", "**.txt", "book/**", "bo**/c**"]
)
def test_a_pattern_in_a_config_matches_the_text_files_beside_it(pattern, expected, train):
    folder({f"my [old] texts/{name}": text for name, text in (CHAPTERS | CLUTTER).items()})
    folder({"my [old] texts/book/.draft.txt": b"hidden"})
    Path("my [old] texts/c.yaml").write_text(f"data:\n  path: '{pattern}'\n")
    assert gpt_cli.load(train("my [old] texts/c.yaml", train__steps=0)).header.hashes == expected
    with pytest.raises(GptError, match=r"No file matches .*\*\.md"):
        read("book/*.md")


def test_several_sources_are_one_text(expected):
    gpt_in_process("train", *CHAPTERS, *flags(), "--out", "run")
    assert gpt_cli.load("run").header.hashes == expected
    with pytest.raises(GptError, match="one config"):
        gpt_cli.train(["run/config.yaml", "book"])


def test_stdin_is_kept_so_that_the_run_resumes(train):
    gpt_in_process("train", "-", *flags(), input=prose())
    assert_same_weights("runs/stdin", train())
    with pytest.raises(GptError, match="not the text that was piped"):
        gpt_in_process("train", "-", "--resume", input=prose(seed=1))

    shutil.move("runs/stdin", "moved")
    gpt_cli.train("moved", {"train.steps": TINY["train.steps"] + 3}, resume=True)
    assert metrics("moved")[-1]["step"] == TINY["train.steps"] + 3
    assert (
        '"characters": 6' in gpt_in_process("eval", "moved", "-", "--json", input="The cat").stdout
    )


def test_a_run_on_very_many_named_files_can_be_resumed(train):
    files = [Path(f"{'a long name ' * 9}{n}.txt") for n in range(400)]
    for number, path in enumerate(files):
        path.write_text(f"Song number {number}.\n")
    run = train(files)
    assert (run / "config.yaml").stat().st_size > 2**16
    gpt_cli.train(run, {"train.steps": TINY["train.steps"] + 1}, resume=True)
    assert metrics(run)[-1]["step"] == TINY["train.steps"] + 1


@pytest.mark.parametrize("folders", ["ab", "ba"])
def test_an_empty_file_does_not_hide_its_namesake_in_another_folder(train, folders):
    texts = {"a/notes": "", "a/one": prose(40), "b/notes": prose(40, seed=1)}
    folder({name: text.encode() for name, text in texts.items()})
    files = gpt_cli.load(train(list(folders))).corpus.files
    assert {Path(file).name for file in files} == {"notes", "one"}


def test_a_name_that_starts_with_a_tilde_is_a_name(train):
    Path("~draft 1.txt").write_text(prose(), encoding="utf-8")
    assert metrics(train("./~draft 1.txt"))


def test_a_folder_without_text_says_what_it_has():
    with pytest.raises(GptError, match=r"only .*paper\.pdf\. Save"):
        read(folder({"book/paper.pdf": b"%PDF-1.4"}))


@pytest.mark.posix
def test_a_named_pipe_is_refused_with_the_way_to_read_it(train):
    os.mkfifo("pipe")
    with pytest.raises(GptError, match=r"is a pipe\. Pipe the text to stdin"):
        train("pipe")


def test_a_piped_text_that_is_refused_leaves_no_run():
    with pytest.raises(GptError, match="too short"):
        gpt_in_process("train", "-", input="a")
    assert not any(Path("runs").iterdir())
