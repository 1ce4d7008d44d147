"""Detects rows of a CSV file that two stray (unmatched) quotes have merged into one.

If one row has `1,"Help` and a later one has `3,Size 12"`, all between the quotes is read as one
field. That is valid CSV, just like a "real field": one that is meant to have line breaks, such as a
poem. The difference is that the lines of merged rows look like the file's other rows.
"""

from gpt_cli.data.reading.tabular.rows import NUMBER_LIKE, TabularText

# A file that has this many real fields with line breaks was written by a program that quotes them.
ENOUGH_REAL_FIELDS = 3
# The lines of a real field seldom have this many delimiters in just the places that rows would.
ENOUGH_DELIMITERS = 3


class StrayQuotes:
    """Finds merged rows by comparing them with a sample of the file's first rows."""

    def __init__(self, source: TabularText, sample: list[list[str]], delimiter: str) -> None:
        self._events, self._delimiter = source.events, delimiter
        self._first_cells = {row[0] for row in sample}
        self._number_columns = [  # the indices of the columns that hold only numbers
            index
            for index, cells in enumerate(zip(*sample, strict=False))
            if any(cells) and all(NUMBER_LIKE.fullmatch(cell) for cell in cells if cell)
        ]
        multiline = [row for row in sample if "\n" in "".join(row)]
        self._line_breaks_are_rare = len(multiline) <= max(len(sample) / 10, 1)
        self._real_fields = sum(not self._rows_inside(row) for row in multiline)
        # Where real fields with line breaks are common, the program that wrote them quotes well.
        self.are_worth_checking = self._real_fields < max(len(sample) / 4, ENOUGH_REAL_FIELDS)

    def check_merged(self, row: list[str], lines: list[str], line_number: int) -> bool:
        """Returns whether a row that was read from several lines is surely several rows.

        If there is doubt, the row is kept, and its line is noted for a warning.
        """
        inside = self._rows_inside(row)
        if not inside or "".join(lines).count('"') > 2:  # More quotes suggest deliberate quoting.
            self._real_fields += 1
            return False
        likely = self._has_evidence_of_rows(inside, width=len(row))
        if likely and self._real_fields < ENOUGH_REAL_FIELDS:
            return True
        is_unusual = self._line_breaks_are_rare and self._real_fields == 0
        if likely or is_unusual:
            self._events["rows that stray quotes may have merged were kept"].append(line_number)
        return False

    def _has_evidence_of_rows(self, lines: list[list[str]], width: int) -> bool:
        """Returns whether some lines that look like rows are unlikely to do so by chance."""
        if width == 1:  # With a single column, every line looks like a row.
            return False
        starts_like_others = all(cells[0] in self._first_cells for cells in lines)
        has_many_delimiters = len(lines) * (width - 1) >= ENOUGH_DELIMITERS
        # `_looks_like_row` has already found numbers in every column that should have them.
        return starts_like_others or has_many_delimiters or bool(self._number_columns)

    def _rows_inside(self, row: list[str]) -> list[list[str]]:
        """Returns the cells of each line after the row's first, if every one looks like a row."""
        inside = []
        for line in self._delimiter.join(row).split("\n")[1:]:
            if line.strip():
                cells = line.split(self._delimiter)
                if not self._looks_like_row(cells, len(row)):
                    return []
                inside.append(cells)
        return inside

    def _looks_like_row(self, cells: list[str], width: int) -> bool:
        # Extra cells may be due to commas in the text, if columns of numbers can confirm the row.
        has_width = len(cells) >= width if self._number_columns else len(cells) == width
        if not has_width:
            return False
        for index in self._number_columns:
            cell = cells[index].strip() if index < width else ""
            if cell and not NUMBER_LIKE.fullmatch(cell):
                return False
        return True
