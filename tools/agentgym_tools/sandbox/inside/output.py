"""What the code printed, held to a size and cleared of whatever differs from run to run."""

import re
from pathlib import Path

from . import home

_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,16}\b")
_CUT = "\n[... output cut ...]\n"
_BYTES_A_CHARACTER = 8  # Room for UTF-8, and for what tidying takes out.


class Output:
    def __init__(self, characters: int, folder: Path) -> None:
        self._characters, self._folder = characters, folder
        self._kept = bytearray()

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        end = self._characters * _BYTES_A_CHARACTER
        del self._kept[end:-end]

    def text(self, finished: bool) -> str:
        """If the code was stopped, how far it got is chance, so only the start is kept."""
        return self.tidy(self._kept.decode(errors="replace"), keep_end=finished)

    def tidy(self, text: str, keep_end: bool = True) -> str:
        # In a mount namespace of its own, the worker does not see its family's folder.
        for real in (self._folder, self._folder.parent.parent / self._folder.name):
            text = text.replace(str(real), home.NAME)
        text = _ADDRESS.sub(" at 0x...", text)
        if len(text) <= self._characters:
            return text
        end = self._characters // 2 if keep_end else 0
        return text[: self._characters - end] + _CUT + text[len(text) - end :]
