"""CSV, JSON and JSON Lines, which the parsers read as they are."""

from gpt_cli.data.reading.fields import Rows
from gpt_cli.data.reading.file import File
from gpt_cli.data.reading.formats.base import Format, Source
from gpt_cli.data.reading.json_file import JsonFile

JSON_LINES = (".jsonl", ".ndjson")


class Csv(Format):
    suffixes = (".csv", ".tsv")

    def parse(self, source: Source) -> Rows:
        return source.parsers.csv(source.pieces, source.columns, source.broken)


class Json(Format):
    suffixes = (*JSON_LINES, ".json")

    def matches_opening(self, file: File, opening: str) -> bool:
        return opening.lstrip().startswith(("[", "{"))

    def parse(self, source: Source) -> Rows:
        named_as_lines = source.file.suffix in JSON_LINES
        json_file = JsonFile(source.pieces, source.broken, named_as_lines)
        return source.parsers.json(json_file, source.columns)
