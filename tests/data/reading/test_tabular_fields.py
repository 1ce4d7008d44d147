"""No row or field of tabular data is dropped or merged silently."""

import io
import json
import sys
from pathlib import Path

import pytest

import gpt_cli
from gpt_cli import GptError
from gpt_cli.planning.request import read_request
from gpt_cli.sweeping.grid import rows_of
from tests.data.reading.test_tabular_files import csv_text, json_lines, saved
from tests.samples import FIXTURES, flags, gpt_in_process, invented_names, items_of, read

INPUTS = FIXTURES / "tabular"
MESSAGES = [
    "Are you coming tonight?",
    "Only if it stops raining.",
    "Bring the blue umbrella.",
    "The ferry is late again.",
    "I left the keys with the baker.",
    "Then I will walk.",
    "Did the parcel come?",
    "Not yet, sorry.",
]


def items(source, **data):
    return sorted(items_of(read(source, **data)[0]))


def saved_json(value):
    return saved("a.json", json.dumps(value))


@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("account.json", "messages.text", MESSAGES),
        ("account.json", "chats.list.messages.TEXT", MESSAGES),
        ("several-lists.json", "text", MESSAGES),
        ("several-lists.json", "train.text", MESSAGES[:4]),
        ("nested-lists.json", "cats", ["Tib", "Mog", "Soot", "Pickle"]),
        ("no-header.csv", 1, [*MESSAGES[:7], "Not yet sorry."]),
        ("no-header-numbers.csv", 1, ["CCO", "CCN", "CCC", "CC(=O)O", "c1ccccc1O", "CC#N"]),
    ],
)
def test_a_field_gives_all_of_its_values(name, column, expected):
    assert items(INPUTS / name, column=column) == sorted(expected)


def test_the_paths_of_a_document_are_listed_with_counts_and_examples():
    with pytest.raises(GptError) as refusal:
        read(INPUTS / "account.json")
    lines = [" ".join(line.split()) for line in str(refusal.value).splitlines()]
    assert "contacts.list.first_name 10 'Ana'" in lines
    assert "chats.list.messages.text 8 'Are you coming tonight?'" in lines


@pytest.mark.parametrize(("by", "names"), [("from", ["Ana", "Bo", "Cy"]), ("name", ["Bo", "Cy"])])
def test_a_category_comes_from_the_item_or_from_an_object_around_it(by, names):
    corpus, _ = read(INPUTS / "account.json", column="messages.text", by=by)
    assert list(corpus.tokenizer.category_sizes) == names
    assert sorted(items_of(corpus)) == sorted(MESSAGES)


def test_a_category_never_comes_from_another_list():
    with pytest.raises(GptError, match="no field 'first_name'"):
        read(INPUTS / "account.json", column="messages.text", by="first_name")


def test_two_fields_of_one_row_are_never_guessed_between():
    rows = [{"user": {"name": f"u{n}"}, "place": {"name": f"p{n}"}} for n in range(2)]
    with pytest.raises(GptError, match=r"(?s)several fields.*user.name +2.*place.name +2"):
        read(saved_json(rows), column="name")
    assert items("a.json", column="user.name") == ["u0", "u1"]


def test_a_field_of_the_same_name_that_is_not_read_is_named():
    posts = [{"text": f"post {n}", "tags": [{"text": f"tag {n}"}]} for n in range(2)]
    corpus, remarks = read(saved_json({"text": "about", "posts": posts}), column="text")
    assert sorted(items_of(corpus)) == ["post 0", "post 1"]
    assert "not read: .text, .posts.tags.text." in remarks
    other = saved("val.json", '["some more"]')
    whole_path, _ = read("a.json", column=".text", format="text", val_path=other)
    assert whole_path.vocabulary.decode(whole_path.train.ids) == "about\n"


def test_a_row_is_one_item_unless_its_fields_go_together_in_a_list():
    chats = [
        {"turns": [{"role": "a", "say": f"Hi {n}"}, {"role": "b", "say": f"Bye {n}"}]}
        for n in range(2)
    ]
    saved("a.jsonl", json_lines(chats))
    assert items("a.jsonl", column="turns.say") == ["Hi 0\nBye 0", "Hi 1\nBye 1"]
    assert items("a.jsonl", column="say", by="role") == ["Bye 0", "Bye 1", "Hi 0", "Hi 1"]


def test_fields_that_first_appear_late_in_a_file_are_found():
    rows = [{"old": [{"say": f"w{n}"}]} for n in range(2500)]
    rows += [{"new": [{"say": word}], "body": word, "kind": "k"} for word in ("Al", "Bo")]
    Path("d").mkdir()
    saved("d/a.jsonl", json_lines(rows))
    assert len(items("d", column="say")) == 2502
    corpus, remarks = read("d", column="body")
    assert sorted(items_of(corpus)) == ["Al", "Bo"] and "Skipped 2,500 empty fields" in remarks
    assert list(read("d", column="say", by="kind")[0].tokenizer.category_sizes) == ["(none)", "k"]
    assert "have new ones: body, kind, new." in read("d/a.jsonl")[1]


def test_by_file_is_not_taken_for_a_field_inside_another():
    saved_json([{"text": word, "photo": {"file": "x.png"}} for word in ("Al", "Bo")])
    assert list(read("a.json", column="text", by="file")[0].tokenizer.category_sizes) == ["a"]


@pytest.mark.parametrize("start", ["{}", "ana"])
@pytest.mark.parametrize("last", [3, 6])
def test_two_stray_quotes_are_named_by_their_line(start, last):
    words = [f"word {n}" for n in range(9)]
    words[2], words[last] = f'"{words[2]}', f'{words[last]}"'
    rows = [f"{start.format(n)},{word}\n" for n, word in enumerate(words)]
    saved("a.csv", "from,text\n" + "".join(rows))
    with pytest.raises(GptError, match=f"line 4: A stray quote .* up to line {last + 2}"):
        read("a.csv", column="text")
    assert items("a.csv", column="text", errors="ignore") == sorted(words[:2] + words[3:])


def test_quotes_that_may_be_stray_in_a_single_column_are_named():
    _, remarks = read(saved("a.csv", 'text\nAl\n"Bo\nCy\nDi"\nEd\n'))
    assert "stray quotes may have merged were kept (1 in all, starting at line 3)." in remarks


@pytest.mark.parametrize(
    "texts",
    [
        ["Roses are red\nviolets, blue", "Plain"],
        ["Dear Al,\nyes, I will,\n\nlove, Bo", "Plain"],
        ["a\nb", "c\nd", "e\nf", "It costs\n1,000 pounds"],
    ],
)
def test_real_fields_with_line_breaks_and_commas_are_read(texts):
    saved("a.csv", csv_text([("id", "text"), *enumerate(texts)]))
    assert items("a.csv", column="text") == sorted(texts)


def test_a_field_that_looks_like_rows_is_read_if_the_rest_of_its_row_is_quoted():
    saved("a.csv", 'id,text\n1,Plain\n"2","It costs\n1,000 pounds"\n')
    assert items("a.csv", column="text") == ["It costs\n1,000 pounds", "Plain"]


@pytest.mark.parametrize(
    ("content", "number"),
    [
        ((INPUTS / "no-header.csv").read_text(), 1),
        ((INPUTS / "no-header-numbers.csv").read_text(), 1),
        ("Emma\nOlivia\nAva\n", 1),
        ("NA,Emma\n2,Olivia\n3,Ava\n", 2),
        ("1,name\n2,game\n3,fame\n", 2),
    ],
)
def test_a_first_row_that_could_be_an_item_is_asked_about(content, number):
    with pytest.raises(GptError, match=f"If it is an item, pass data.column {number}"):
        read(saved("a.csv", content))


@pytest.mark.parametrize(
    "content",
    ["First Name\nAl\nBo\n", "nr,wer\n1,Al\n2,Bo\n", ",wer\n0,Al\n1,Bo\n", "0\nAl\nBo\n"],
)
def test_a_plain_header_needs_no_question(content):
    assert items(saved("a.csv", content)) == ["Al", "Bo"]


def test_sentences_without_a_header_keep_their_commas():
    lines = ["Not yet, sorry.", "Yes, I will.", "Then I will walk.", "Well, no, never."]
    assert items(saved("a.csv", "\n".join(lines)), column=1) == sorted(lines)


def test_rows_that_are_taken_for_titles_and_headers_are_counted():
    _, remarks = read(saved("a.csv", "My list\nword\nalpha\nword\nzeal\n"), column="word")
    assert "above the header were left out (1 in all, starting at line 1)." in remarks
    assert "repeat the header were left out (1 in all, starting at line 4)." in remarks


def test_a_first_row_that_format_2_took_for_a_name_is_not_passed_on():
    text, base = (FIXTURES / "format-2" / name for name in ("texts/no-header.csv", "no-header"))
    with pytest.raises(GptError, match="could be a header or an item"):
        gpt_cli.train(text, {"train.init_from": base, "train.steps": 1})


def test_a_checkpoint_does_not_hold_the_first_row(train):
    run = train(INPUTS / "no-header.csv", data__column=1, train__steps=1)
    assert MESSAGES[0] in items_of(gpt_cli.load(run).corpus)
    assert b"coming tonight" not in Path(run, "best.safetensors").read_bytes()


def test_several_columns_are_joined_in_the_order_given():
    pairs = list(zip(MESSAGES[::2], MESSAGES[1::2], strict=True))
    expected = sorted(f"{answer}\n{question}" for question, answer in pairs)
    columns = ["answer", "question"]
    assert items(INPUTS / "pairs.csv", column=columns) == expected
    rows = [{"question": question, "answer": answer} for question, answer in pairs]
    assert items(saved_json({"train": rows[:3], "test": rows[3:]}), column=columns) == expected
    corpus, remarks = read(saved("a.csv", "q,a\nAl,\nBo,Cy\n"), column=("q", "a"))
    assert sorted(items_of(corpus)) == ["Al", "Bo\nCy"] and "Skipped 1 empty field." in remarks
    with pytest.raises(GptError, match="no field 'b'"):
        read("a.csv", column=["q", "b"])


def test_the_column_setting_takes_a_list_of_names():
    source = Path(saved("a.csv", "q,a\n"))
    assert read_request(source, {"data.column": ["q"]}).asked("data.column") == "q"
    with pytest.raises(GptError, match="should be a name or a list of names"):
        read_request(source, {"data.column": []})
    rows = rows_of([source], {}, {"data.column": ["a", ["q", "a"]]}, [], 1)
    assert [row.name for row in rows] == ["column=a", "column=q+a"]


def test_a_repeated_column_flag_trains_and_scores_both_fields():
    both = "--column", "question", "--column", "answer"
    gpt_in_process("train", INPUTS / "pairs.csv", *both, *flags(), "--out", "run")
    model = gpt_cli.load("run")
    assert model.config.data.column == ["question", "answer"]
    assert "Did the parcel come?\nNot yet, sorry." in items_of(model.corpus)
    assert model.evaluate_file(INPUTS / "pairs.csv").characters == sum(map(len, MESSAGES)) + 8
    scores = gpt_in_process(
        "eval", "run", INPUTS / "pairs.csv", *both[2:], *both[:2], "--per-line"
    ).stdout
    assert scores.splitlines()[-1].endswith("\tNot yet, sorry.\\nDid the parcel come?")


@pytest.mark.parametrize("column", ["name", "2"])
def test_stdin_is_tabular_only_if_it_has_the_field_of_the_run(column, train, monkeypatch):
    header = [("id", "name")] if column == "name" else []
    saved("a.csv", csv_text([*header, *enumerate(invented_names())]))
    model = gpt_cli.load(train("a.csv", data__column=column, train__steps=1))

    def lines_of(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
        return [line for line, _ in model.files_to_score("-").lines()]

    assert lines_of("bako\nmile\n") == ["bako", "mile"]
    assert lines_of("bako, mile\n") == ["bako, mile"]
    assert lines_of("[bako]\nmile\n") == ["[bako]", "mile"]
    assert lines_of(csv_text([*header, (1, "bako"), (2, "mile")])) == ["bako", "mile"]
    assert lines_of(json_lines({column: name} for name in ("bako", "mile"))) == ["bako", "mile"]


@pytest.mark.parametrize(("header", "column"), [("name,year\n", "name"), ("", "1")])
def test_code_fences_around_a_csv_are_not_items(header, column):
    Path("a.csv").write_text(f"```csv\n{header}Ada,1815\nBea,1866\nCy,1867\n```\n")
    corpus, notices = read("a.csv", column=column)
    assert sorted(items_of(corpus)) == ["Ada", "Bea", "Cy"] and "code fences" in notices
    corpus, _ = read("a.csv", column=column, rules="format-2")
    assert "```" in items_of(corpus)
