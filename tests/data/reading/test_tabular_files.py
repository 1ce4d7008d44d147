"""Tabular data and records are read in the forms in which people save them."""

import csv
import io
import json
import os
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.reading import file
from tests.samples import flags, gpt_in_process, invented_names, items_of, read

SONGS = [
    ("Low Tide", "ballad", 'The tide is out, the lamps are low;\n\n  she said, "They\'ll come."'),
    ("Tin Roof", "blues", "Rain on the roof;\train on the stair."),
    ("Untitled", "ballad", ""),
    ("Café", "waltz", "One, two, three,\nround goes the café."),
    ("=Sum", "blues", "Two coins, one ticket."),
]
HEADER = ("title", "style", "lyrics")
LYRICS = sorted(song[2] for song in SONGS if song[2])
OBJECTS = [
    {"id": n, "title": title, "style": style, "lyrics": lyrics or None, "tags": [style]}
    for n, (title, style, lyrics) in enumerate(SONGS)
]


def csv_text(rows=(HEADER, *SONGS), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def json_lines(rows=OBJECTS):
    return "".join(json.dumps(row) + "\n" for row in rows)


SAVED = {
    "plain.csv": csv_text(),
    "semicolons.csv": csv_text(delimiter=";"),
    "tabs.csv": csv_text(delimiter="\t"),
    "tabs.tsv": csv_text(delimiter="\t", quoting=csv.QUOTE_ALL),
    "bom.CSV": "\ufeff" + csv_text(),
    "sep.csv": "sep=;\n" + csv_text(delimiter=";"),
    "title.csv": csv_text([["Lyrics", "", ""], ["", "", ""], HEADER, *SONGS], delimiter=";"),
    "bare-title.csv": "Songs, 1990\n\n" + csv_text(),
    "upper.csv": csv_text([[f" {name.upper()} " for name in HEADER], *SONGS]),
    "gaps.csv": csv_text([row for song in (HEADER, *SONGS) for row in (song, [], ["", " ", ""])]),
    "index.csv": csv_text([("", *HEADER), *((n, *song) for n, song in enumerate(SONGS))]),
    "padded.csv": csv_text([HEADER, *((*song, "", "") for song in SONGS)]),
    "ragged.csv": csv_text([HEADER, *(list(filter(None, song)) for song in SONGS)]),
    "joined.csv": csv_text([HEADER, *SONGS[:2], HEADER, *SONGS[2:]]),
    "comma-title.csv": csv_text([["By Bo, 1990", "", ""], HEADER, *SONGS], delimiter=";"),
    "nested.json": json.dumps({"lyrics": "all mine", "data": {"songs": OBJECTS}}),
    "columns.json": json.dumps({key: [row[key] for row in OBJECTS] for key in HEADER}),
    "pandas.json": json.dumps(
        {key: dict(enumerate(row[key] for row in OBJECTS)) for key in HEADER}
    ),
    "styled.jsonl": json_lines().replace(
        '"Two coins, one ticket."', '["Two ", {"text": "coins"}, ", one ticket."]'
    ),
    "named.txt": csv_text(),
    "array.json": json.dumps(OBJECTS, indent=2),
    "one-line.json": json.dumps(OBJECTS),
    "wrapped.json": json.dumps({"version": 1, "authors": ["x"], "songs": OBJECTS}, indent=1),
    "by-key.json": json.dumps({row["title"]: row for row in OBJECTS}),
    "lines.jsonl": json_lines().replace("\n", "\r\n\r\n"),
    "lines.json": json_lines(),
    "array.jsonl": json.dumps(OBJECTS, indent=2),
    "escaped.jsonl": json_lines().replace("\\n", "\\r\\n").replace("\\u00e9", "e\\u0301\\ud83d"),
    "pandas.jsonl": json_lines().replace("null", "NaN"),
    "lines.log": json_lines(),
}


def saved(name, content):
    Path(name).write_bytes(content.encode())
    return name


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_items_and_categories(name):
    corpus, remarks = read(saved(name, SAVED[name]), column="lyrics", by="style")
    assert sorted(items_of(corpus)) == LYRICS
    assert list(corpus.tokenizer.category_sizes) == ["ballad", "blues", "waltz"]
    assert "Skipped 1 empty field." in remarks


@pytest.mark.parametrize("name", ["plain.csv", "lines.jsonl"])
def test_a_tabular_file_gives_the_same_items_when_read_in_many_chunks(name, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", 100)
    assert sorted(items_of(read(saved(name, SAVED[name]), column="lyrics")[0])) == LYRICS


@pytest.mark.parametrize("name", ["plain.csv", "title.csv", "bare-title.csv", "array.json"])
def test_without_a_column_the_fields_are_listed(name):
    with pytest.raises(
        GptError, match=r"(?s)data\.column.*data\.format text.*style[ 5]+'ballad'.*'The tide"
    ):
        read(saved(name, SAVED[name]))


@pytest.mark.parametrize(
    "content",
    [
        ("a.csv", "name\nAl, Jr\nBo\nCy\n"),
        ("a.csv", 'name\n"Al, Jr"\nBo\nCy\n'),
        ("a.csv", 'id,when,name,set\n1,2020-01-02T10:00Z,"Al, Jr",x\n2,1/2/20,Bo,x\n3,,Cy,x\n'),
        ("a.json", '["Al, Jr", "Bo", "Cy", null]'),
        ("a.json", '{"names": ["Al, Jr", "Bo", "Cy"], "about": "some names"}'),
        (
            "a.jsonl",
            json_lines({"n": 1, "a": {"b": b}, "ok": True} for b in ["Al, Jr", "Bo", "Cy"]),
        ),
    ],
)
def test_the_only_candidate_is_taken(content):
    assert sorted(items_of(read(saved(*content))[0])) == ["Al, Jr", "Bo", "Cy"]


def test_a_tsv_file_without_a_header_keeps_its_bare_quotes():
    saved("sms.tsv", 'ham\t"Hi," she said\nspam\tWin 5" now\nham\t"Bye\n')
    corpus, _ = read("sms.tsv", column=2, by=1)
    assert sorted(items_of(corpus)) == ['"Bye', '"Hi," she said', 'Win 5" now']


def test_a_cell_that_holds_a_fields_number_is_no_header():
    corpus, _ = read(saved("a.csv", "2,Al\n1,Bo\n3,Cy\n"), column=2)
    assert sorted(items_of(corpus)) == ["Al", "Bo", "Cy"]


@pytest.mark.parametrize(
    "content",
    [
        '{"boys": ["Al", "Bo"], "girls": ["Cy", "Di", "Em"]}',
        json_lines({"id": f"c{n}", "messages": [{"content": f"Hi {n}"}]} for n in range(3)),
    ],
)
def test_two_candidates_are_never_guessed_between(content):
    with pytest.raises(GptError, match="Name the field"):
        read(saved("a.json", content))


@pytest.mark.posix
def test_a_link_is_known_by_its_own_name():
    Path("a.csv").symlink_to(saved("9f2c", csv_text()))
    assert sorted(items_of(read("a.csv", column="lyrics")[0])) == LYRICS


def test_a_very_long_field_leaves_the_process_as_it_was():
    long, limit = "a long line,\n" * 250_000 + "end", csv.field_size_limit()
    corpus, _ = read(saved("a.csv", csv_text([("n", "t"), (1, long), (2, "short")])), column="t")
    assert sorted(items_of(corpus)) == [long, "short"] and csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.csv", csv_text() + "A,b,c,d\n", 10),
        ("a.csv", csv_text() + 'A,b,"never closed\nand more\n', 10),
        ("a.csv", csv_text() + 'A,b,"said "no" twice"\n', 10),
        ("a.csv", csv_text() + "A,b,c,\n", 10),
        ("a.csv", csv_text([HEADER, SONGS[0]]) + 'A,b,"open\n' + csv_text(SONGS[1:]), 5),
        ("a.jsonl", json_lines() + '\n{"lyrics": "cut sho\n', 7),
        ("a.jsonl", "{oops\n" + json_lines(), 1),
    ],
)
def test_a_broken_row_is_named_by_its_line(name, content, line):
    with pytest.raises(GptError, match=f"{name}, line {line}:"):
        read(saved(name, content), column="lyrics")
    corpus, remarks = read(name, column="lyrics", errors="ignore")
    assert sorted(items_of(corpus)) == LYRICS
    assert f"broken rows were left out (1 in all, starting at line {line})." in remarks


def test_a_missing_or_duplicate_field_bad_json_and_mixed_files_are_refused():
    with pytest.raises(GptError, match=r"(?s)no field 'lyric'.*lyrics"):
        read(saved("a.csv", csv_text()), column="lyric")
    with pytest.raises(GptError, match="2 fields named"):
        read(saved("b.csv", "t,t\na,b\nc,d\n"), column="t")
    with pytest.raises(GptError, match="line 2:"):
        read(saved("a.json", '[\n{"a": 1,}]'), column="a")
    with pytest.raises(GptError, match="other files are not"):
        read(["a.csv", saved("b.txt", "some text")])


def test_a_separator_ends_each_record():
    saved("a.txt", "%\n" + "\r\n% \n".join(LYRICS) + "\n%\n%\n")
    assert sorted(items_of(read("a.txt", separator="%")[0])) == LYRICS
    with pytest.raises(GptError, match="No line holds '--'"):
        read("a.txt", separator="--")


def test_a_folders_files_can_be_records_and_its_tabular_files_are_text_by_default():
    Path("d").mkdir()
    for number, lyrics in enumerate(LYRICS):
        saved(f"d/{number}.{'csv' if number else 'json'}", f"\n{lyrics}\n")
    assert sorted(items_of(read("d", format="records")[0])) == LYRICS
    assert read("d")[0].train.end_id is None


def test_a_column_in_a_folder_leaves_out_what_is_not_tabular():
    Path("d").mkdir()
    saved("d/a.csv", csv_text([HEADER, *SONGS[:2]]))
    saved("d/b.json", json.dumps(OBJECTS[3]))
    saved("d/c.jsonl", json_lines(OBJECTS[4:]))
    saved("d/users.json", '[{"name": "Al"}]')
    saved("d/README.md", "About these songs.")
    corpus, remarks = read("d", column="lyrics")
    assert sorted(items_of(corpus)) == LYRICS and f"not tabular data: d{os.sep}README.md" in remarks
    assert f"lack that field: d{os.sep}users.json" in remarks and "--column" in read("d")[1]
    with pytest.raises(GptError, match="no field 'words'"):
        read("d", column="words")


def test_a_folder_with_nothing_tabular_is_refused_beside_a_tabular_validation_file():
    Path("d").mkdir()
    saved("d/README.md", "About these songs.")
    with pytest.raises(GptError, match=r"README\.md, as they are not tabular data"):
        read("d", column="lyrics", val_path=saved("a.csv", csv_text()))


def test_a_csv_file_can_be_read_as_lines_as_running_text_or_raw():
    saved("a.csv", csv_text())
    lines = sorted(line.strip() for text in LYRICS for line in text.split("\n") if line)
    assert sorted(items_of(read("a.csv", column="lyrics", format="lines")[0])) == lines
    for column, has_titles in (("lyrics", False), (None, True)):
        corpus, _ = read("a.csv", column=column, format="text", split="tail")
        text = corpus.vocabulary.decode(corpus.train.ids)
        assert "Rain on the roof" in text and ("Tin Roof" in text) == has_titles


def test_a_csv_file_trains_the_model_of_its_list_and_is_scored_alike(names_run, names_file):
    saved("n.csv", csv_text([("id", "Name"), *enumerate(invented_names())]))
    done = gpt_in_process("train", "n.csv", *flags(), "--steps", 20, "--seed", 3)
    assert "Reading the field 'Name'" in done.stderr
    assert f"gpt sample runs{os.sep}n -n 20" in done.stdout
    model = gpt_cli.load("runs/n")
    assert (model.config.train.steps, model.config.train.seed) == (20, 3)
    assert model.evaluate().characters == gpt_cli.load(names_run).evaluate().characters

    saved("two.jsonl", json_lines({"name": name, "x": f"x{name}"} for name in invented_names()))
    assert model.evaluate_file("two.jsonl").loss == model.evaluate_file("n.csv").loss
    assert model.evaluate_file(names_file).loss == model.evaluate_file("n.csv").loss
    saved("more.txt", "zed\nyan\n")
    tuned = gpt_cli.train(["n.csv", "more.txt"], {"train.init_from": "runs/n", "train.steps": 1})
    assert {"zed", "yan"} < set(items_of(gpt_cli.load(tuned).corpus))
    of_list = gpt_cli.load(names_run)
    assert of_list.evaluate_file("n.csv").loss == of_list.evaluate_file(names_file).loss
    rows = gpt_in_process("eval", "runs/n", "n.csv", "--per-line").stdout.splitlines()
    assert [row.split("\t")[1] for row in rows] == invented_names()


def test_a_csv_file_is_scored_raw_on_request(run):
    model, content = gpt_cli.load(run), "cat,dog\nsix,stone\n"
    score = model.evaluate_file(saved("a.csv", content), format="text")
    assert score.characters + sum(score.unknown.values()) == len(content) - 1
    assert model.evaluate_file("a.csv", column="dog").characters == len("stone")


def test_a_model_of_raw_csv_files_scores_them_raw(train):
    saved("a.csv", csv_text([HEADER, *SONGS * 5], lineterminator="\n"))
    model = gpt_cli.load(train("a.csv", data__format="text", train__steps=1))
    assert model.evaluate_file("a.csv").characters == len(Path("a.csv").read_text("utf-8")) - 1


@pytest.mark.posix
def test_a_link_to_a_moved_csv_file_keeps_its_kind(train):
    Path("words.csv").write_text("word\n" + "".join(f"w{n}\n" for n in range(300)))
    run = train("words.csv", data__column="word", train__steps=1)
    Path("words.csv").rename("blob")
    Path("link.csv").symlink_to("blob")
    assert gpt_cli.load(run, data="link.csv").evaluate().characters
