"""Questions answered by searching."""


def register_all() -> None:
    pass
