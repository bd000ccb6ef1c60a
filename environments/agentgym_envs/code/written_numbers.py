"""Reading an answer that is one worked-out number, as people and models write it."""

import re
from dataclasses import dataclass
from fractions import Fraction

_SPACING = re.compile(r"\\[,;:! ]|\\q?quad|~|\s+")
_WRAPPER = re.compile(
    r"\\(?:boxed|fbox|text|textbf|mathrm|mathbf|mbox) ?\{((?:[^{}]|\{[^{}]*\})*)\}"
)
_DECORATION = re.compile(r"\\?[$€£¥]|\\[()\[\]]|\^ ?\{?\\circ\}?|°|(?<!\S)\*\*(?=\S)|\*\*(?=\.?$)")
_LEAD_IN = re.compile(
    r"(?:(?:the )?(?:final )?answer(?: is)? ?:? ?)?(?:[a-z] ?= ?)?", re.IGNORECASE
)
_DIGITS = r"(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)\ ?(?:
        (?:(?P<whole>\d+)\ ?)?\\[dt]?frac\ ?(?:\{{(?P<top>-?\d+)\}}|(?P<top_digit>\d))
            \ ?(?:\{{(?P<bottom>\d+)\}}|(?P<bottom_digit>\d))
      | (?:(?P<mixed>\d+)\ )?(?P<above>\d+)\ ?/\ ?(?P<below>\d+)
      | (?P<decimal>{_DIGITS}(?:\.\d+)?|\.\d+)
            (?:(?:[eE]|\ ?\\(?:times|cdot)\ ?10\^\{{?)(?P<power>[-+]?\d{{1,3}})\}}?)?
    )(?P<percent>\ ?\\?%)?(?P<unit>(?:[ /][A-Za-z]+(?:\ ?\^\{{?[23]\}}?)?){{0,4}})\ ?\.?""",
    re.VERBOSE | re.ASCII,
)
# Words that change the value or hedge it, and so cannot be dropped as a unit.
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|plus|minus|over|squared|cubed|factorial|pi|dozen|hundred|thousand|[a-z]+illion"
    r"|[abcdeijknpqruvwxyz])\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Number:
    value: Fraction
    percent: bool
    is_fraction: bool


def read_number(text: str) -> Number | None:
    text = text.replace("\u2212", "-").replace("{,}", ",").replace(",\\!", ",")
    for _ in range(3):
        text = _WRAPPER.sub(r" \1 ", text)
    text = " ".join(_DECORATION.sub("", _SPACING.sub(" ", text).strip()).split())
    lead_in = _LEAD_IN.match(text)
    found = _NUMBER.fullmatch(text, lead_in.end() if lead_in else 0)
    if not found or _NOT_A_UNIT.search(found["unit"]):
        return None
    if digits := found["decimal"]:
        value = Fraction(re.sub("[, ]", "", digits)) * Fraction(10) ** int(found["power"] or 0)
    elif bottom := int(found["bottom"] or found["bottom_digit"] or found["below"]):
        top = int(found["top"] or found["top_digit"] or found["above"])
        value = int(found["whole"] or found["mixed"] or 0) + Fraction(top, bottom)
    else:
        return None
    return Number(-value if found["sign"] == "-" else value, bool(found["percent"]), not digits)


def same_number(gold: Number, answer: Number) -> bool:
    """A whole number must be exact. Any other must agree to six decimals and five digits."""
    if gold.value.denominator == 1:
        if answer.is_fraction and not gold.is_fraction:
            return False  # A division that was never done.
        tolerance = Fraction(1, 10**9)  # What floating point leaves behind.
    else:
        tolerance = min(Fraction(5, 10**7), abs(gold.value) / 10**5)
    rescaled = answer.value * Fraction(100) ** (gold.percent - answer.percent)
    return any(abs(value - gold.value) <= tolerance for value in (answer.value, rescaled))
