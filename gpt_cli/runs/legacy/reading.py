"""The reading rules of earlier formats, so that an old run gets exactly the same text again."""

from gpt_cli.data.reading.reader import ReadOptions
from gpt_cli.data.reading.tabular import Parsers
from gpt_cli.runs.legacy.tabular import Format2Csv, Format2Json

RULES = {
    "format-1": ReadOptions(
        between_files="", trim_paragraph=str.strip, common_share=1.0, least_sampled=0
    ),
    "format-2": ReadOptions(parsers=Parsers(Format2Csv, Format2Json)),
}
