"""Which targets can run here, and pytest marks that follow from it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from treadle.runtime import Device, device


def device_enabled(target: Any) -> bool:
    return device(target).exist


def enabled_targets() -> list[tuple[str, Device]]:
    return [(name, device(name)) for name in ("llvm", "cuda") if device_enabled(name)]


def _requires(target: str) -> Callable[..., Any]:
    def decorate(*test: Any) -> Any:
        import pytest

        mark = pytest.mark.skipif(not device_enabled(target), reason=f"the target {target} cannot run here")
        return mark(*test)

    return decorate


requires_llvm, requires_cuda, requires_gpu = _requires("llvm"), _requires("cuda"), _requires("cuda")


def uses_gpu(test: Any) -> Any:
    """Marks a test that uses a GPU where there is one. It never skips."""
    return test


def parametrize_targets(*targets: Any) -> Any:
    """Run a test with the arguments `target` and `dev` for each of these targets that can run, or for all."""
    import pytest

    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets()(targets[0])
    pairs = [(target, device(target)) for target in targets if device_enabled(target)] if targets else enabled_targets()

    def decorate(test: Any) -> Any:
        if "dev" in inspect.signature(test).parameters:
            return pytest.mark.parametrize(("target", "dev"), pairs)(test)
        return pytest.mark.parametrize("target", [target for target, _ in pairs])(test)

    return decorate
