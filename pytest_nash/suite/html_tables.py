"""HTML as text that a model can read: a line for each row of a table, with bars between its cells."""

import re
from html.parser import HTMLParser

CELLS, UNSEEN = ("td", "th"), ("script", "style", "annotation", "annotation-xml")
BLOCKS = ("table", "tr", "caption", "figcaption", "p", "div", "br", "li")
TAG = re.compile(rf"</?(?:{'|'.join(BLOCKS + CELLS)})(?:\s[^<>]*)?/?>", re.IGNORECASE)
MAX_SPAN = 50


def readable(text: str) -> str:
    """Text that has lost its tags only loses its empty lines: a `<` in it opens nothing."""
    lines = text.splitlines()
    if TAG.search(text):
        parser = _Lines()
        parser.feed(text)
        parser.close()
        lines = [" | ".join(cells) for cells in parser.lines if any(map(str.strip, cells))]
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())


class _Lines(HTMLParser):
    """A cell that spans several is repeated, so that every value stays under its heading."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[list[str]] = [[]]
        self._cell: list[str] | None = None
        self._spans = 1, 1  # of the open cell: columns and rows
        self._from_above: dict[int, tuple[str, int]] = {}  # by column: a text, and how many more rows it covers
        self._unseen = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in UNSEEN
        if tag in CELLS:
            self._close_cell()
            self._cell, self._spans = [], (_span(dict(attrs).get("colspan")), _span(dict(attrs).get("rowspan")))
        elif tag in BLOCKS:
            self._break(tag)

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(0, self._unseen - (tag in UNSEEN))
        if tag in CELLS:
            self._close_cell()
        elif tag in BLOCKS:
            self._break(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if self._cell is not None:
            self._cell.append(data)
        elif data.strip() or len(self.lines[-1]) == 1:
            self.lines[-1][-1:] = ["".join([*self.lines[-1][-1:], data])]

    def close(self) -> None:
        super().close()
        self._break("tr")

    def _break(self, tag: str) -> None:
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
        if self._cell is not None:
            self._take_from_above()
            text, (columns, rows) = "".join(self._cell), self._spans
            self._from_above |= {len(self.lines[-1]) + i: (text, rows - 1) for i in range(columns) if rows > 1}
            self.lines[-1] += [text] * columns
            self._cell = None

    def _take_from_above(self) -> None:
        while (column := len(self.lines[-1])) in self._from_above:
            text, left = self._from_above.pop(column)
            self.lines[-1].append(text)
            if left > 1:
                self._from_above[column] = text, left - 1


def _span(value: str | None) -> int:
    return min(MAX_SPAN, max(1, int(value[:4]))) if value and value.isdecimal() else 1
