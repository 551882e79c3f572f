"""How LLVM is set up and which of its passes run.

LLVM ends the process over code that it cannot compile, so code from outside Treadle is first tried by running this
file as a program. It therefore imports nothing of Treadle. The program reads a request as JSON, and either prints
the linked module or fails with the reason on its standard error. Given a triple, it lists that target's features.
"""

from __future__ import annotations

import base64
import functools
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

#: Ends the line of an intrinsic's call whose result is not used, and which may have none.
UNUSED_RESULT = " ; result unused"


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def new_target_machine(triple: str, cpu: str, features: str) -> Any:
    _initialise()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, reloc="pic", codemodel="small")


def new_pass_builder(target: Any) -> Any:
    return llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=2))


def parsed(text: str, target: Any, context: Any = None) -> Any:
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.data_layout = str(target.target_data)
    module.verify()
    return module


def optimise(module: Any, pass_builder: Any) -> None:
    """The text is vectorised and unrolled already, so a few clean-ups do as well as -O3, far sooner."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    # First merge each loop's blocks, or instcombine sinks a tile into the last, a sum at a time, and it spills.
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, pass_builder)
    llvm.NewPassManager._dispose(passes)  # llvmlite's own `close` finds a base class's empty method first
    passes.detach()


def _own_module(text: str, target: Any, context: Any) -> Any:
    while True:
        try:
            return parsed(text, target, context)
        except RuntimeError as error:
            if not (call := re.search(f"%\\S+ = call .*? (@.*){UNUSED_RESULT}", str(error))) or call[0] not in text:
                raise
            text = text.replace(call[0], f"call void {call[1]}")


def _require_same_types(own: Any, other: Any, valued: Sequence[str]) -> None:
    calls = {f.name: f.global_value_type for f in own.functions if f.is_declaration}
    for function in other.functions:
        if function.name in calls and not function.is_declaration:
            kinds = calls[function.name], function.global_value_type
            ours, theirs = ([str(part) for part in kind.elements] for kind in kinds)
            start = function.name not in valued
            if ours[start:] != theirs[start:] or kinds[1].is_function_vararg:
                raise RuntimeError(
                    f"{function.name} is defined as `{kinds[1]}` but called as `{kinds[0]}`; "
                    "give call_extern the same types, with .astype if need be"
                )


def _linked(text: str, imports: Sequence[bytes], valued: Sequence[str], target: Any) -> str:
    """`valued` names the functions whose results are used."""
    context = llvm.create_context()
    own, defined = _own_module(text, target, context), set[str]()
    for code in imports:
        is_bitcode = code.startswith((b"BC\xc0\xde", b"\xde\xc0\x17\x0b"))
        other = llvm.parse_bitcode(code, context) if is_bitcode else llvm.parse_assembly(code.decode(), context)
        if other.triple.replace("arm64", "aarch64").split("-")[0] not in ("", "unknown", own.triple.split("-")[0]):
            raise RuntimeError(f"the imported code is for {other.triple}, and the target is {own.triple}")
        other.triple, other.data_layout = own.triple, own.data_layout
        other.verify()
        _require_same_types(own, other, valued)
        defined.update(value.name for value in (*other.functions, *other.global_variables) if not value.is_declaration)
        own.link_in(other)
    for value in (*own.functions, *own.global_variables):
        if value.name in defined and value.linkage == llvm.Linkage.external:  # so that no other module's name clashes
            value.linkage = llvm.Linkage.internal
    return str(own)


def _main() -> None:
    if sys.argv[1:]:
        new_target_machine(sys.argv[1], "", "+help")
        return
    request = json.load(sys.stdin)
    target = new_target_machine(*request["machine"])
    try:
        text = _linked(request["text"], list(map(base64.b64decode, request["imports"])), request["valued"], target)
        module = parsed(text, target)
    except (RuntimeError, UnicodeError) as error:
        sys.exit(str(error))
    optimise(module, new_pass_builder(target))
    target.emit_object(module)
    json.dump(text, sys.stdout)


if __name__ == "__main__":
    _main()
