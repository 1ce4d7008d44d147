"""Each file format gives its items, and a file read as plain text gets the right suggestion."""

import datetime
import json
import shutil
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.data.reading import file, reader
from gpt_cli.data.reading.suggestions import looks_like_list
from tests.samples import FIXTURES, corpus_from, invented_names, items_of, prose, read

INPUTS = FIXTURES / "inputs"
SONGS = ['She said "no", twice', "One line\nand another", "Café; thé", "Plain"]
NAMES = sorted(set(invented_names(40)))


def saved(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def items(source, **data):
    return sorted(items_of(read(source, **data)[0]))


def saved_rows(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".parquet"):
        objects = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), name)
    else:
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(name)
    return name


def test_an_assignment_of_json_is_tabular_but_a_program_is_text():
    text = (INPUTS / "posts.js").read_text()
    posts = sorted(row["post"]["full_text"] for row in json.loads(text.partition("=")[2]))
    assert items(INPUTS / "posts.js", column="full_text") == items(INPUTS / "posts.js") == posts
    assert items(saved("a.js", f"const {text};\n\n")) == posts
    assert not read(saved("b.js", f"{text};\nconsole.log(window);\n"))[0].tokenizer.is_list
    with pytest.raises(GptError, match=r"c\.js, line 4"):
        read(saved("c.js", text.replace('"100"', "?")), column="full_text")
    assert "starts like a data export" in read("c.js")[1]


@pytest.mark.parametrize("chunk", range(100, 130, 3))
def test_a_large_export_is_judged_by_its_opening_wherever_that_ends(chunk, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", chunk)
    rows = json.dumps([{"text": f"{name} é, and so on", "ok": False} for name in NAMES])
    assert len(items(saved("a.js", f"window.posts = {rows}"))) == len(NAMES)


def test_fasta_gives_whole_sequences():
    text = (INPUTS / "proteins.fasta").read_text()
    sequences = sorted("".join(record.split("\n")[1:]) for record in text.split(">")[1:])
    assert items(INPUTS / "proteins.fasta") == sequences and len(sequences) == 6
    assert "--column sequence" in read(saved("a.txt", text))[1]
    assert items("a.txt", column="sequence") == sequences
    with pytest.raises(GptError, match="line 1: A FASTA file must start with a header"):
        read(saved("a.fa", "MKV\n" + text))


@pytest.mark.parametrize("name", ["posts.js", "proteins.fasta"])
@pytest.mark.parametrize("rules", ["format-1", "format-2"])
def test_earlier_formats_read_new_kinds_of_file_raw(name, rules):
    corpus, _ = read(INPUTS / name, rules=rules)
    assert len(corpus.train.ids) + len(corpus.val.ids) == len((INPUTS / name).read_text())


@pytest.mark.parametrize(
    ("name", "line", "item"),
    [
        ("a.txt", "{name},F,{number}", "{name}"),
        ("a.txt", "{name}\t{number}", "{name}"),
        ("a.txt", "New {name}   0.{number}  {number}", "New {name}"),
        ("a.smi", "[{name}]\t{number}", "[{name}]"),
        ("a.smi", "[{name}] 1,2-{name} acid", "[{name}]"),
    ],
)
def test_a_text_file_with_columns_gets_a_suggestion_that_reads_the_first(name, line, item):
    saved(name, "".join(line.format(name=n, number=i) + "\n" for i, n in enumerate(NAMES)))
    for notices in (read(name)[1], read(name, format="lines")[1]):
        assert "--column 1" in notices and "--format lines" not in notices
    assert items(name, column="1") == [item.format(name=n) for n in NAMES]


def test_prose_and_plain_lists_are_not_taken_for_columns():
    assert read(saved("a.txt", prose().replace(" the", ", the")))[1] == ""
    assert "--format lines" in read(saved("a.txt", "\n".join(NAMES)))[1]


def test_a_column_is_read_from_a_folder_of_text_files():
    saved("years/readme.txt", "Names, by year.\nEach line has three fields.\n")
    shutil.copy(INPUTS / "counts.txt", "years")
    corpus, notices = read("years", column="1")
    assert len(items_of(corpus)) == 30 and "readme.txt" in notices


def test_a_separator_may_be_inside_a_line():
    assert "--separator '<|endoftext|>'" in read(INPUTS / "inline-marks.txt")[1].replace('"', "'")
    found = items(INPUTS / "inline-marks.txt", separator="<|endoftext|>")
    assert [item.count("\n") for item in found] == [1] * 4
    assert items(saved("a.txt", "a<s>b\n<s>\nc"), separator="<s>") == ["a", "b", "c"]
    assert items(saved("a.txt", "a ## b\nc ## d"), separator="##") == ["a", "b\nc", "d"]


def test_a_separator_that_fills_a_line_is_text_elsewhere():
    corpus, notices = read(saved("a.txt", "5% off\n%\nb\n"), separator="%")
    assert sorted(items_of(corpus)) == ["5% off", "b"] and "separator_position" in notices
    assert items("a.txt", separator="%", separator_position="anywhere") == ["5", "b", "off"]


def test_a_list_on_one_line_loses_its_quotes():
    assert "--separator ','" in read(INPUTS / "one-line.txt")[1]
    found = items(INPUTS / "one-line.txt", separator=",")
    assert len(found) == 20 and all(map(str.isalpha, found))
    assert items(saved("a.txt", "['a, b', 'c',\n 'd']\n"), separator=",") == ["a, b", "c", "d"]
    assert items(saved("a.txt", "a, b\nc"), separator=",") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "line"),
    [("mac-roman.txt", "macintosh .*isn’t far"), ("shift-jis.txt", "shift_jis .*猫が窓の外")],
)
def test_a_refusal_shows_the_line_in_likely_encodings(name, line):
    with pytest.raises(GptError, match=f"data.encoding {line}"):
        read(INPUTS / name)


def test_escape_codes_and_markup_get_a_notice():
    assert "iso-2022-jp it would read: 猫が窓" in read(INPUTS / "iso-2022-jp.txt")[1]
    assert "escape" not in read(INPUTS / "iso-2022-jp.txt", encoding="iso-2022-jp")[1]
    page = f"<!-- saved from url -->\n<!DOCTYPE html>\n<p>{prose(40)}</p>"
    assert "markup" in read(saved("a.html", page))[1]


def test_many_numeric_categories_get_a_notice():
    saved("a.csv", "name,price,size\n" + "".join(f"n{i},{i}.5,{i % 5}\n" for i in range(200)))
    assert "'price' is numeric" in read("a.csv", by="price")[1]
    assert "numeric" not in read("a.csv", by="size")[1]


def test_the_names_in_a_zip_from_a_mac_are_utf8():
    data = {"path": str(INPUTS / "from-a-mac.zip"), "by": "folder"}
    assert set(corpus_from(**data).tokenizer.categories) == {"Zoë", "Bo"}
    assert set(corpus_from(**data, rules="format-2").tokenizer.categories) == {"Zo├½", "Bo"}


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_parquet_and_excel_files_are_read_as_a_csv_is(suffix, monkeypatch):
    day = datetime.date(2020, 1, 2)
    rows = [("id", "Text", "day"), *((i, song, day) for i, song in enumerate([*SONGS, None]))]
    name = saved_rows(f"folder/a{suffix}", rows)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(name)
    for source in (name, "folder", f"folder/*{suffix}", "a.zip"):
        assert items(source) == sorted(SONGS)
    corpus, notices = read(name, column="text", by="day")
    assert list(corpus.tokenizer.categories) == ["2020-01-02"] and "1 empty field" in notices
    assert len(items(name, format="lines")) == 5
    with pytest.raises(GptError, match=r"(?s)no field 'lyric'.*Text"):
        read(name, column="lyric")
    with pytest.raises(GptError, match="Cannot read broken"):
        read(saved(f"broken{suffix}", "This is not tabular data."))

    saved("folder/notes.txt", prose(40))
    assert "only with --column" in read("folder")[1]
    monkeypatch.setattr(reader, "MAX_BYTES", 50)
    with pytest.raises(GptError, match="too large"):
        read(name)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(GptError, match=r"pip install .*\[tables\]"):
        read(name)


def test_a_workbook_may_have_a_title_and_other_sheets():
    saved_rows("a.xlsx", [["My songs"], [], ["year", "text"], *enumerate(SONGS)])
    workbook = openpyxl.load_workbook("a.xlsx")
    workbook.create_sheet("Empty", 0)
    workbook.create_sheet("Drafts").append(["text"])
    workbook.save("a.xlsx")
    corpus, notices = read("a.xlsx")
    assert sorted(items_of(corpus)) == sorted(SONGS) and "but not 'Drafts'" in notices
    workbook.create_sheet("Cover", 0).append(["Exported today"])
    workbook.save("a.xlsx")
    assert items("a.xlsx", column="text") == sorted(SONGS)


def test_a_notice_about_a_workbook_names_the_row_of_the_sheet():
    saved_rows("a.xlsx", [[], ["text"], ["One line\nand another"], [], ["text"], ["Plain"]])
    _, notices = read("a.xlsx", column="text")
    assert "repeat the header were left out (1 in all, starting at row 5)" in notices


def saved_parquet(name, columns, **options):
    Path(name).parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), name, **options)
    return name


TEXTS = pyarrow.array([*SONGS, None])
TIMES = pyarrow.array(range(5), pyarrow.timestamp("ns"))
MAP = pyarrow.map_(pyarrow.string(), pyarrow.string())


@pytest.mark.parametrize(
    "columns",
    [
        {"text": TEXTS.dictionary_encode(), "__index_level_0__": range(5)},
        {"text": pyarrow.array([*(song.encode() for song in SONGS), b"\xff is not UTF-8"])},
        {" Text ": TEXTS.cast(pyarrow.large_string()), "sent": TIMES},
        {"post": pyarrow.StructArray.from_arrays([TEXTS, TIMES], ["text", "sent"])},
        {"text": TEXTS, "edits": pyarrow.ListArray.from_arrays(range(6), TIMES)},
        {"post": pyarrow.array([{"text": song, "language": "en"} for song in SONGS], MAP)},
    ],
)
def test_parquet_columns_of_any_type_are_read(columns):
    saved_parquet("a.parquet", columns, row_group_size=2, compression="zstd")
    assert items("a.parquet", column="text") == sorted(SONGS)


def test_two_parquet_columns_of_one_name_are_refused():
    with pytest.raises(GptError, match="the same name"):
        read(saved_parquet("a.parquet", pyarrow.table([TEXTS, TIMES], ["text", "text"])))


def test_a_folder_that_spark_wrote_is_read_as_one_parquet_file():
    for number, part in enumerate([TEXTS[:0], TEXTS[:2], TEXTS[2:]]):
        saved_parquet(f"songs.parquet/part-{number}.snappy.parquet", {"text": part})
    saved("songs.parquet/_committed_1", '{"added": ["part-0.snappy.parquet"]}')
    assert items("songs.parquet") == sorted(SONGS)


def test_a_model_of_one_column_scores_that_column_in_any_format(train):
    saved("a.txt", "".join(f"{name},F,{i}\n" for i, name in enumerate(NAMES)))
    model = gpt_cli.load(train("a.txt", data__column="1", train__steps=1))
    expected = model.evaluate_file(saved("plain.txt", "\n".join(NAMES))).loss
    workbook = saved_rows("a.xlsx", [(name, i) for i, name in enumerate(NAMES)])
    for name in ("a.txt", workbook):
        assert model.evaluate_file(name).loss == pytest.approx(expected)


def test_a_list_is_told_from_prose():
    assert not looks_like_list("吾輩は猫である。名前はまだ無い。\n" * 30)
    assert not looks_like_list("どこで生れたかとんと見当がつかぬ何でも薄暗い所で\n" * 30)
    assert looks_like_list("山田太郎\nさくら\n" * 30)
    assert looks_like_list("\n".join(invented_names())) and not looks_like_list(prose())


def test_a_list_read_as_text_gets_a_suggestion(train, names_file, capsys):
    train(names_file, train__steps=1)
    assert "--format lines" in capsys.readouterr().err
    train(names_file, train__steps=1, data__format="lines")
    train(train__steps=1)
    assert "--format lines" not in capsys.readouterr().err
