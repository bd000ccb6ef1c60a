"""The readable text of a web page."""

import codecs
import re
from collections.abc import Mapping

from lxml import etree

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe", "nav", "select"}
_WITHIN_A_LINE = {
    *("a", "abbr", "b", "bdi", "bdo", "cite", "code", "data", "del", "dfn", "em", "font", "i"),
    *("img", "ins", "kbd", "mark", "q", "s", "samp", "small", "span", "strong", "sub", "sup"),
    *("time", "tt", "u", "var", "wbr"),
}
_CELLS = {"td", "th"}
_DECLARED_CHARSET = re.compile(rb"""(?:charset|encoding)=["']?([\w-]{1,40})""", re.IGNORECASE)


def decode(body: bytes, charset: str | None) -> str:
    """By the byte-order mark, else the header's charset, else the page's own, else as UTF-8."""
    if body.startswith(codecs.BOM_UTF8):
        charset = "utf-8-sig"
    elif body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    elif not charset and (declared := _DECLARED_CHARSET.search(body, 0, 2048)):
        charset = declared[1].decode()
    try:
        name = codecs.lookup(charset or "utf-8").name
        # As browsers do, Latin-1 is read as Windows-1252. Punycode is no charset, and is slow.
        name = {"iso8859-1": "cp1252", "ascii": "cp1252", "punycode": "utf-8"}.get(name, name)
        return body.decode(name, errors="replace")
    except (LookupError, ValueError):
        return body.decode(errors="replace")


def html_to_text(html: str) -> str:
    """One line for each block or table row, without scripts, styles or menus."""
    collector = _Collector()
    parser = etree.HTMLParser(target=collector, encoding="utf-8", no_network=True)
    parser.feed(html.replace("\x00", "").encode(errors="replace") or b" ")
    parser.close()
    lines = (" ".join(line.split()).strip("| ") for line in "".join(collector.pieces).split("\n"))
    return "\n".join(filter(None, lines))


class _Collector:
    """Takes the parser's events. With no tree, nesting costs no recursion."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._unseen_depth = 0
        self._preformatted_depth = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self._unseen_depth or tag in _UNSEEN or "hidden" in attributes:
            self._unseen_depth += 1
            return
        self._preformatted_depth += tag == "pre"
        if tag not in _WITHIN_A_LINE:
            self.pieces.append(" | " if tag in _CELLS else "\n")

    def end(self, tag: str) -> None:
        if self._unseen_depth:
            self._unseen_depth -= 1
            return
        self._preformatted_depth -= tag == "pre"
        if tag not in _WITHIN_A_LINE and tag not in _CELLS:
            self.pieces.append("\n")

    def data(self, text: str) -> None:
        if not self._unseen_depth:
            self.pieces.append(text if self._preformatted_depth else text.replace("\n", " "))

    def close(self) -> None:
        pass
