"""The types and small functions that stand at the top of a file. Each is written once, when first used.

Vectors are those of GCC and Clang. Where their operators fall short, a helper goes lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.codegen.printer.text import Text, block, call, held_as, indented, padded_lanes, scalar_type, suffix
from treadle.ir.dtype import info, with_lanes


class Helpers:
    #: What a helper's definition starts with.
    qualifier = "static inline"

    def __init__(self) -> None:
        self.typedefs: dict[str, str] = {}
        self.functions: dict[str, str] = {}

    def with_native(self, verb: str, dtype: str, general: Sequence[str]) -> list[str]:
        """The body of a helper, for which a dialect may know something better than the general one."""
        return list(general)

    def half(self, value: Text, widens: bool) -> Text:
        """Convert between float and the bits of a float16."""
        raise NotImplementedError

    def halves(self, source: str, target: str, value: Text) -> Text:
        """The same for any number of lanes."""
        widens = info(source).scalar == "float16"
        verb = "from_half" if widens else "to_half"
        return self.lanewise(verb, target, [source], lambda a: self.half(a, widens), value)

    def type(self, dtype: str) -> str:
        kind = info(held_as(dtype))
        if kind.lanes == 1:
            return scalar_type(dtype)
        name, size = suffix(dtype), kind.bytes * padded_lanes(dtype)
        self.typedefs.setdefault(name, f"typedef {scalar_type(dtype)} {name} __attribute__((vector_size({size})));")
        return name

    def define(self, name: str, result: str, parameters: str, body: Callable[[], Sequence[str]]) -> str:
        if name not in self.functions:
            lines, head = (
                body(),
                f"{self.qualifier} {result} {name}({parameters})".replace("* ", "*"),
            )
            is_short = len(lines) == 1 and len(head + lines[0]) < 115
            self.functions[name] = f"{head} {{ {lines[0]} }}" if is_short else "\n".join(block(head, lines))
        return name

    def function(
        self, verb: str, result: str, types: Sequence[str], body: Callable[[], Sequence[str]], *args: Text
    ) -> Text:
        """A call of a helper whose parameters are a, b and c, and whose name ends in its last one's type."""
        parameters = ", ".join(f"{self.type(kind)} {name}" for kind, name in zip(types, "abc"))
        name = self.define(
            f"{verb}_{suffix(types[-1])}", self.type(result), parameters, lambda: self.with_native(verb, result, body())
        )
        return call(name, *args)

    def formula(self, verb: str, result: str, types: Sequence[str], code: str, *args: Text) -> Text:
        return self.function(verb, result, types, lambda: [f"return {code};"], *args)

    def each_lane(self, dtype: str, lane: object) -> list[str]:
        return [
            f"{self.type(dtype)} r = {{0}};",
            f"for (int i = 0; i < {info(dtype).lanes}; ++i) r[i] = {lane};",
            "return r;",
        ]

    def lanewise(self, verb: str, result: str, types: Sequence[str], scalar: Callable[..., Text], *args: Text) -> Text:
        """`scalar` of the arguments, or of each of their lanes."""
        if info(result).lanes == 1:
            return scalar(*args)
        lanes = [Text(f"{name}[i]") for name in "abc"[: len(args)]]
        return self.function(verb, result, types, lambda: self.each_lane(result, scalar(*lanes)), *args)

    def vector(self, dtype: str, lanes: Sequence[object]) -> Text:
        return Text(f"({self.type(dtype)}){{{', '.join(map(str, lanes))}}}")

    def splat(self, dtype: str, value: Text) -> Text:
        code = self.vector(dtype, "a" * padded_lanes(dtype))
        name = self.define(
            f"splat_{suffix(dtype)}", self.type(dtype), f"{scalar_type(dtype)} a", lambda: [f"return {code};"]
        )
        return call(name, value)

    def to_mask(self, dtype: str, comparison: Text) -> Text:
        """A comparison of `dtype` vectors gives lanes as wide as theirs."""
        mask = self.type(with_lanes("bool", info(dtype).lanes))
        return comparison if info(held_as(dtype)).bits == 32 else call("__builtin_convertvector", comparison, mask)

    def select(self, dtype: str, mask: Text, a: Text, b: Text) -> Text:
        kind, own = info(held_as(dtype)), self.type(dtype)
        bits, masks = self.type(with_lanes(f"int{kind.bits}", kind.lanes)), with_lanes("bool", kind.lanes)
        lines = [
            f"const {bits} mask = " + ("a;" if kind.bits == 32 else f"__builtin_convertvector(a, {bits});"),
            f"return ({own})((mask & ({bits})b) | (~mask & ({bits})c));",
        ]
        return self.function("select", dtype, [masks, dtype, dtype], lambda: lines, mask, a, b)

    def wrapping(self, verb: str, sign: str, dtype: str, a: Text, b: Text) -> Text:
        """Integer arithmetic in unsigned types, where C defines overflow."""
        kind = info(dtype)
        unsigned = self.type(with_lanes(f"uint{kind.bits if kind.lanes > 1 else max(kind.bits, 32)}", kind.lanes))
        code = f"({self.type(dtype)})(({unsigned})a {sign} ({unsigned})b)"
        return self.formula(verb, dtype, [dtype] * 2, code, a, b)

    def access(self, verb: str, dtype: str, more: str, body: Callable[[], Sequence[str]], *args: Text) -> Text:
        """A load or store of a vector at `p`. A store's value is `a`."""
        own, element, loads = self.type(dtype), scalar_type(dtype), verb.startswith(("load", "gather"))
        parameters = f"const {element} *p{more}" if loads else f"{element} *p, {own} a{more}"
        name = self.define(
            f"{verb}_{suffix(dtype)}",
            own if loads else "void",
            parameters,
            lambda: self.with_native(verb, dtype, body()),
        )
        return call(name, *args)


def for_lanes(dtype: str, statement: str) -> list[str]:
    return [f"for (int i = 0; i < {info(dtype).lanes}; ++i)", *indented([statement])]
