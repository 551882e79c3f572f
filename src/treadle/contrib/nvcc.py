"""Empty. Many classic programs import this module and use it only when they find a GPU."""

__all__: list[str] = []
