"""Tasks, tools and a reward."""


def register_all() -> None:
    pass
