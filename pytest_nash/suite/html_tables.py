"""HTML as text that a model can read: a line for each row of a table, with bars between its cells."""

import re
from html.parser import HTMLParser

CELL_TAGS = ("td", "th")
HIDDEN_TAGS = ("script", "style", "annotation", "annotation-xml")
BLOCK_TAGS = ("table", "tr", "caption", "figcaption", "p", "div", "br", "li")
TAG = re.compile(rf"</?(?:{'|'.join(BLOCK_TAGS + CELL_TAGS)})(?:\s[^<>]*)?/?>", re.IGNORECASE)
MAX_SPAN = 50


def readable(text: str) -> str:
    """Return HTML as plain lines, with single spaces and no empty lines.

    Text without table or block tags is not parsed, so a `<` in it stays as it is.
    """
    if TAG.search(text):
        parser = _LineParser()
        parser.feed(text)
        parser.close()
        lines = [" | ".join(cells) for cells in parser.lines if any(cell.strip() for cell in cells)]
    else:
        lines = text.splitlines()
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())


class _LineParser(HTMLParser):
    """A parser that collects lines of cells.

    A cell that spans several columns or rows is repeated, so that every value stays under its heading.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[list[str]] = [[]]
        self._cell: list[str] | None = None  # the pieces of the open cell's text
        self._column_span = 1  # of the open cell
        self._row_span = 1
        self._from_above: dict[int, tuple[str, int]] = {}  # by column: a text, and how many more rows it covers
        self._hidden_depth = 0  # how many hidden tags are open

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in HIDDEN_TAGS:
            self._hidden_depth += 1
        elif tag in CELL_TAGS:
            self._close_cell()
            attributes = dict(attrs)
            self._cell = []
            self._column_span = _parse_span(attributes.get("colspan"))
            self._row_span = _parse_span(attributes.get("rowspan"))
        elif tag in BLOCK_TAGS:
            self._break_line(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag in HIDDEN_TAGS:
            self._hidden_depth = max(0, self._hidden_depth - 1)
        elif tag in CELL_TAGS:
            self._close_cell()
        elif tag in BLOCK_TAGS:
            self._break_line(tag)

    def handle_data(self, data: str) -> None:
        if self._hidden_depth:
            return
        if self._cell is not None:
            self._cell.append(data)
            return
        # Text outside any cell continues the line. White space does so only in a line of one piece, such as prose.
        line = self.lines[-1]
        if data.strip() or len(line) == 1:
            if line:
                line[-1] += data
            else:
                line.append(data)

    def close(self) -> None:
        super().close()
        self._break_line("tr")

    def _break_line(self, tag: str) -> None:
        """Start a new line. Inside a cell, only `tr` and `table` do so, and any other tag adds a space."""
        if self._cell is not None and tag not in ("tr", "table"):
            self._cell.append(" ")
            return
        self._close_cell()
        if self.lines[-1]:
            self._take_from_above()
            self.lines.append([])
        if tag == "table":
            self._from_above.clear()

    def _close_cell(self) -> None:
        """Add the open cell to the line once for each column that it spans, and keep it for the rows below."""
        if self._cell is None:
            return
        self._take_from_above()
        text = "".join(self._cell)
        line = self.lines[-1]
        for _ in range(self._column_span):
            if self._row_span > 1:
                self._from_above[len(line)] = (text, self._row_span - 1)
            line.append(text)
        self._cell = None

    def _take_from_above(self) -> None:
        """Fill the line's next columns with the cells of earlier rows that span down into them."""
        line = self.lines[-1]
        while len(line) in self._from_above:
            column = len(line)
            text, rows_left = self._from_above.pop(column)
            line.append(text)
            if rows_left > 1:
                self._from_above[column] = (text, rows_left - 1)


def _parse_span(value: str | None) -> int:
    """Read a `colspan` or a `rowspan` as a number from 1 to MAX_SPAN. Anything but a number counts as 1."""
    if not value or not value.isdecimal():
        return 1
    return min(MAX_SPAN, max(1, int(value[:4])))
