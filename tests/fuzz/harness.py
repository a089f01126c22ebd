"""Damages model files, and loads them under limits. Only `convloom.Error` may come out."""

import re
import resource
import signal
import struct
import warnings
from contextlib import contextmanager
from pathlib import Path

from fuzz.samples import SIZE, WRITERS

import convloom

ALLOWED_BYTES = 512 << 20
ALLOWED_CPU_SECONDS = 10

_WORDS = re.compile(rb"-?[\w.]+")
_NUMBERS = b"0 -1 1 2 3 7 -9 0.5 1000 65536 1048576 2147483647 99999999999999999999 1e308 nan"
_SIZES = 0, 1, 2, 3, -1, -2, 255, 1 << 10, 1 << 15, 1 << 20, 1 << 28, (1 << 31) - 1, -(1 << 31)
_FIELDS = [struct.pack(code, size) for code in ("<i", "<q", "<f", "<d") for size in _SIZES]
_FIELDS += [struct.pack(code, float(odd)) for code in "fd" for odd in ("nan", "inf", "3e38")]
_FIELDS += [struct.pack("<q", 1 << 62), b"\xff\xff\xff\xff\x07", b"\xff" * 9 + b"\x01"]


class Hang(BaseException):
    """No `except Exception` in a parser can swallow it."""


def _hang(*_):
    raise Hang


@contextmanager
def _limits():
    """Going over them raises MemoryError, even for pages that are never touched, or Hang."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGVTALRM, _hang)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + ALLOWED_BYTES, before[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, ALLOWED_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)
        signal.signal(signal.SIGVTALRM, handler)


class Target:
    """The sample files of one suffix, in a folder with their partners."""

    def __init__(self, suffix, folder):
        WRITERS[suffix](folder)
        self.paths = sorted(folder.glob(f"*.{suffix}"))
        self.contents = [path.read_bytes() for path in self.paths]
        self._size = SIZE if suffix == "t7" else None
        for path in self.paths:
            convloom.load(path, size=self._size)

    def load(self, index, content):
        """Whether a sample still loads with this content. It stays on disk if it crashes."""
        self.paths[index].write_bytes(content)
        try:
            with _limits(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                convloom.load(self.paths[index], size=self._size)
        except convloom.Error as error:
            cause = error.__cause__ or error.__context__
            while cause and not isinstance(cause, MemoryError):
                cause = cause.__cause__ or cause.__context__
            if cause:
                raise AssertionError("the error only reports a failed allocation") from error
            return False
        return True


def _edit_word(content, random):
    """Puts an awkward number, or another of the file's words, in the place of a word."""
    words = list(_WORDS.finditer(content))
    numbers = [word for word in words if word[0][-1:].isdigit()]
    if numbers and random.random() < 0.7:
        old, new = random.choice(numbers), random.choice(_NUMBERS.split())
    else:
        old, new = random.choice(words), random.choice(words)[0]
    return content[: old.start()] + new + content[old.end() :]


def _edit_field(content, random):
    """Overwrites a field. Most fields that size something hold a small number."""
    small = [
        found.start() for found in re.finditer(rb"[\x01-\x20\xff]\0\0|(?<=\0)\0{6}[^\0]", content)
    ]
    at = random.choice(small) if small and random.random() < 0.7 else random.randrange(len(content))
    field = random.choice(_FIELDS)
    return content[:at] + field + content[at + len(field) :]


def mutate(content, random):
    """The content after a few edits, of kinds that mostly leave a file parsable."""
    is_text = b"\0" not in content
    for _ in range(random.choice((1, 1, 2, 3))):
        if not _WORDS.search(content):
            break
        at, kind = random.randrange(len(content)), random.random()
        if kind < 0.6:
            content = (_edit_word if is_text else _edit_field)(content, random)
        elif kind < 0.85:
            byte = random.choice((0, 1, 2, 127, content[at] ^ 1 << random.randrange(8)))
            content = content[:at] + bytes([byte]) + content[at + 1 :]
        else:
            resume = random.choice((len(content), at + random.randrange(-40, 40)))
            content = content[:at] + content[max(resume, 0) :]
    return content
