"""Tasks solved with a Python interpreter."""


def register_all() -> None:
    pass
