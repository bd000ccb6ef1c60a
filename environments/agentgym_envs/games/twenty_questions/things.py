"""What a game is about: the things that can be the secret, and what is known of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentgym import AgentGymError

MAX_THINGS = 10_000  # With a table, each is listed as a choice.
MAX_NAME = 100
NAME_COLUMNS = ("name", "object", "thing", "item", "word", "animal", "animal_name", "city")


@dataclass(frozen=True)
class Thing:
    names: tuple[str, ...]
    """Its name, then the synonyms that also win."""
    facts: tuple[bool, ...] = ()
    """One for each attribute of its table."""
    category: str = ""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def phrase(self) -> str:
        """As it stands in a sentence. A capital marks a proper name, which takes no article."""
        if not self.name[0].islower() or self.name.startswith(("a ", "an ", "the ")):
            return self.name
        return f"{'an' if self.name[0] in 'aeiou' else 'a'} {self.name}"

    @property
    def guess(self) -> str:
        return f"Is it {self.phrase}?"


@dataclass(frozen=True)
class Attribute:
    question: str
    paraphrases: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)  # Hashed by identity, which is cheap as a cache's key.
class Table:
    things: tuple[Thing, ...]
    attributes: tuple[Attribute, ...] = ()


def gather(source: str, found: Iterable[tuple[str, Thing]]) -> tuple[Thing, ...]:
    """At least one thing, and not too many. Each comes with its place."""
    things: list[Thing] = []
    for place, thing in found:
        if len(things) == MAX_THINGS:
            raise AgentGymError(f"{place}: there are over {MAX_THINGS:,} objects.")
        things.append(thing)
    if not things:
        raise AgentGymError(f"{source} holds no objects.")
    return tuple(things)


def split_names(place: str, text: object) -> tuple[str, ...]:
    """`Airplane;Plane` is one thing with two names."""
    if not isinstance(text, str):
        raise AgentGymError(f"{place}: a name must be text, not {text!r:.60}.")
    names = tuple(" ".join(name.split()) for name in text.split(";") if name.strip())
    if not names:
        raise AgentGymError(f"{place}: the name is empty.")
    for name in names:
        if len(name) > MAX_NAME:
            raise AgentGymError(f"{place}: a name is over {MAX_NAME} characters long.")
        if not any(map(str.isalnum, name)):
            raise AgentGymError(f"{place}: the name '{name}' has no letter or digit to guess.")
    return names
