"""Users' text as C identifiers, comments and strings. None of it can become code."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from treadle.ir import libm

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t class co_await
co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq"""
_MACROS = """BYTE_ORDER EOF I INFINITY MAXFLOAT NAN NFDBITS NULL WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED
alloca assert complex errno i386 imaginary linux math_errhandling noreturn offsetof unix"""
#: What the generated code itself calls or declares.
_OURS = """INLINE PARALLEL_END PARALLEL_FOR THREAD_LOCAL fenv_of_caller fenv_of_thread
aligned calloc fail fault free malloc max_threads memcpy overlap refuse
thread_number threads workspace workspace_size isnan"""
_WORDS = frozenset(f"{_KEYWORDS} {_MACROS} {_OURS}".split())
_FAMILIES = re.compile(
    r"(M|FE|FP|FD|MATH|EXIT|HUGE|MB|omp)_\w+|SNAN\w*|[A-Z0-9_]+_(MIN|MAX|WIDTH|ENDIAN|C)|\w+_t"  # macros and types
    r"|([a-z0-9_]+_)?[fiu](8|16|32|64)x\d+|[a-z0-9_]+_[fiu](8|16|32|64)"  # vector types and helpers
)
_VARIANTS = ("", "f", "l", "f32", "f64", "f128", "f32x", "f64x", "_r", "_l", "64", "_unlocked")
MAX_LENGTH = 60


@functools.cache
def _library() -> frozenset[str]:
    """The functions and objects of ISO C and POSIX, without the variants that only add a suffix."""
    return frozenset(Path(__file__).with_name("library_names.txt").read_text().split())


def is_in_library(name: str) -> bool:
    stems = {name.removesuffix(a).removesuffix(b) for a in _VARIANTS for b in _VARIANTS}
    return not _library().isdisjoint(stems)


def is_reserved(name: str) -> bool:
    """Whether even a local variable cannot have this name."""
    return name in _WORDS or libm.family(name) is not None or _FAMILIES.fullmatch(name) is not None


def is_identifier(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text) is not None and text not in _KEYWORDS.split()


def identifier(text: str) -> str:
    """The letters and digits of `text`, joined so that no compiler owns the result."""
    joined = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:MAX_LENGTH].rstrip("_")
    return joined if joined[:1].isalpha() else f"v{joined}"


def comment(text: str) -> str:
    """`text`, safe inside a block comment: printable ASCII with no delimiter, trigraph or line splice."""
    plain = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain)


def string(text: str) -> str:
    """A string literal."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode()) + '"'


class Names:
    """Gives out identifiers, none of which hides another."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = dict.fromkeys(taken)
        self._counts: dict[str, int] = {}

    def new(self, hint: str) -> str:
        base = identifier(hint)
        if is_reserved(base) and is_reserved(f"{base}_1"):
            base = f"v{base}"
        name = base
        for count in itertools.count(self._counts.get(base, 0) + 1):
            if name not in self.taken and not is_reserved(name):
                break
            name, self._counts[base] = f"{base}_{count}", count
        self.taken[name] = None
        return name

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """Names given inside are free again afterwards."""
        mark, counts = len(self.taken), dict(self._counts)
        yield
        while len(self.taken) > mark:
            self.taken.popitem()
        self._counts = counts
