"""The tags that say how an operator's results depend on its inputs."""

__all__ = ["BROADCAST", "COMM_REDUCE", "ELEMWISE", "INJECTIVE", "is_broadcast", "is_injective"]

ELEMWISE, BROADCAST, INJECTIVE, COMM_REDUCE = "elemwise", "broadcast", "injective", "comm_reduce"


def is_broadcast(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE))
