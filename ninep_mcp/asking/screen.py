"""Take the terminal from a program, and give it back. Its settings are remembered, but its text is not."""

import contextlib
import os
import re
import sys
import termios

_SEQUENCE = rb"(?s)\x1b(\[[0-?]*[ -/]*[@-~]|[\]P_^X].*?(\a|\x1b\\)|O[A-Z])"
_PART_OF_CHARACTER = rb"[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2}"
_UNFINISHED = rb"(\x1b(\[[0-?]*[ -/]*|[\]P_^X][^\a\x1b]*\x1b?|[ -/]*)|%b)\Z" % _PART_OF_CHARACTER
_SETTING = rb"\x1b\[(?:\?([\d;]+)([hl])|>4(?:;\d)?(m)|[\d;]*(r))"  # private modes, modifyOtherKeys, scroll region
_CANCEL = b"\x18\x1b\\\x1b[?2026l"  # ends any sequence or string, and synchronized output
# Private modes: origin, wrap, cursor, side margins; reports of the mouse, the focus and pasting.
_MODES = {6: b"l", 7: b"h", 25: b"h", 69: b"l"} | dict.fromkeys((9, 1000, 1002, 1003, 1004, 2004), b"l")
# Those, and: the ASCII charset, no insertion, no scroll region, no attributes, no modifyOtherKeys.
_PLAIN = b"".join(b"\x1b[?%d%b" % it for it in _MODES.items()) + b"\x1b(B\x0f\x1b[4l\x1b[r\x1b[>4m\x1b[m"
# No kitty keys, pasting marked, white on black whatever the palette, an empty screen, and the bell.
_OURS = b"\x1b[>0u\x1b[?2004h\x1b[38;2;255;255;255;48;2;0;0;0m\x1b[2J\a"


class Screen:
    def __init__(self) -> None:
        self.is_alternate = False
        self._settings: dict[object, bytes] = {}  # the sequence that last set each, oldest first
        self._unfinished = b""

    def show(self, output: bytes) -> None:
        """Pass on the program's output. Half a sequence or character is kept back, as we may cut in after this."""
        output = self._unfinished + output
        self._unfinished = found[0] if (found := re.search(_UNFINISHED, output[-512:])) else b""
        write(output := output.removesuffix(self._unfinished))
        for found in re.finditer(_SETTING, output):
            modes = {int(it) for it in re.findall(rb"\d{1,9}", found[1] or b"")}
            self.is_alternate = found[2] == b"h" if modes & {47, 1047, 1049} else self.is_alternate
            for key in modes & _MODES.keys() if found[1] else [found[3] or found[4]]:
                self._settings.pop(key, None)
                self._settings[key] = b"\x1b[?%d%b" % (key, found[2]) if isinstance(key, int) else found[0]

    def take(self) -> None:
        """Empty the alternate screen. If the program was using that, it must be made to draw again afterwards."""
        write(_CANCEL + (b"\x1b7" if self.is_alternate else b"\x1b[?1049h") + _PLAIN + _OURS)

    def give_back(self) -> None:
        leave = b"\x1b8" if self.is_alternate else b"\x1b[?1049l"
        write(_PLAIN + b"\x1b[2J\x1b[<u" + b"".join(self._settings.values()) + leave)

    def reset(self) -> None:
        """Undo what a program that crashed has left set."""
        write(_CANCEL + b"\x1b[<9u\x1b[?1049l" * self.is_alternate + b"\x1b7\x1b[<9u%b\x1b8\x1b[m" % _PLAIN)


def is_foreground() -> bool:
    """Return whether input and output are our terminal, and we may read it."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(0) == os.tcgetpgrp(1) == os.getpgrp()
    return False


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def size() -> tuple[int, int]:
    rows, columns = termios.tcgetwinsize(1)
    return max(rows or 24, 2), max(columns or 80, 8)


def keys(data: bytes) -> bytes:
    """Return a terminal's input without its replies and reports. What is left of one that is cut in two stays."""
    return re.sub(_SEQUENCE, b"", data)


def is_mid_line(data: bytes, *, before: bool) -> bool:
    return not typed.endswith((b"\r", b"\n", b"\3", b"\x1a")) if (typed := keys(data)) else before
