"""Users' attributes of operators, among them the rules by which `build` lowers their calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from treadle.errors import ArgumentError, ArgumentTypeError
from treadle.ir.expr import Call, Op
from treadle.ir.intrinsics import is_operator

__all__ = ["get_op_attr", "register_intrin_lowering", "register_op_attr", "reset_op_attr"]

Rule = Callable[[Call], Any]

#: A rule below this level loses to Treadle's own lowering of an operator.
BUILT_IN_LEVEL = 10
_RULE_SUFFIX = ".FLowerIntrinsic"

#: For each operator and key, the values by level.
_attributes: dict[tuple[str, str], dict[int, Any]] = {}


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Give an operator, old or new, an attribute; the highest level counts. With no `value`, a decorator."""
    if not isinstance(op_name, str) or not op_name.startswith("tir."):
        raise ArgumentError(f"an operator's name starts with 'tir.', got {op_name!r}")

    def register(given: Any) -> Any:
        if attr_key.endswith(_RULE_SUFFIX) and not callable(given):
            raise ArgumentTypeError(f"a rule for {op_name} is a function from a call to an expression, got {given!r}")
        if level in _attributes.get((op_name, attr_key), ()):
            raise ArgumentError(
                f"{op_name} has {attr_key} at level {level} already; use a higher level, or reset_op_attr first"
            )
        Op.get(op_name)  # from now on, script text may call it
        _attributes.setdefault((op_name, attr_key), {})[level] = given
        return given

    return register if value is None else register(value)


def get_op_attr(op_name: str, attr_key: str) -> Any:
    """The value registered at the highest level, or None."""
    values = _attributes.get((op_name, attr_key))
    return values[max(values)] if values else None


def reset_op_attr(op_name: str, attr_key: str) -> None:
    """Forget an attribute at every level. The key of a rule is `<target>.FLowerIntrinsic`."""
    _attributes.pop((op_name, attr_key), None)


def register_intrin_lowering(op_name: str, target: str, *, f: Rule | None = None, level: int = 10) -> Any:
    """Have `build` replace each call of an operator by `f(call)`. With no `f`, a decorator.

    `target` is "llvm", "c", or "default" for both. A rule sees scalar calls. If it returns the call itself, the
    default rule is asked, and after that the operator keeps its own meaning.
    """
    if not isinstance(target, str):
        raise ArgumentTypeError(f'the target of a rule is a name such as "llvm", "c" or "default", got {target!r}')
    return register_op_attr(op_name, target + _RULE_SUFFIX, f, level)


def lowering_rules(target: str) -> dict[str, list[Rule]]:
    """For each operator that has rules for this kind of target, those to try, in order."""
    rules: dict[str, list[Rule]] = {}
    for wanted in (target + _RULE_SUFFIX, "default" + _RULE_SUFFIX):
        for (name, key), values in _attributes.items():
            if key == wanted and (max(values) >= BUILT_IN_LEVEL or not is_operator(name)):
                rules.setdefault(name, []).append(values[max(values)])
    return rules
