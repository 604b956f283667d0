"""Every result of a random procedure, found by running it with each sequence of choices."""

from collections.abc import Callable, Iterator, MutableSequence, Sequence
from typing import Any, NoReturn

_MOST_CHOICES = 100


class NoModel(Exception):
    """The environment has no finite model that we can find. The message says why."""


class Choices:
    """Stands in for a NumPy generator. It follows a script, and then takes each first option."""

    def __init__(self, script: Sequence[int] = ()) -> None:
        self.script = script
        self.made: list[tuple[int, int]] = []  # each choice, and how many options it had

    def integers(self, low: int, high: int | None = None) -> int:
        low, high = (0, low) if high is None else (low, high)
        depth = len(self.made)
        if depth == _MOST_CHOICES:
            raise NoModel("its layouts are drawn by trial and error, so they cannot be listed")
        choice = self.script[depth] if depth < len(self.script) else 0
        self.made.append((choice, int(high - low)))
        return int(low + choice)

    def choice(self, options: int | Sequence[Any]) -> Any:
        if isinstance(options, int):
            return self.integers(options)
        return options[self.integers(len(options))]

    def shuffle(self, items: MutableSequence[Any]) -> None:
        for last in range(len(items) - 1, 0, -1):
            other = self.integers(last + 1)
            items[last], items[other] = items[other], items[last]

    def __getattr__(self, name: str) -> NoReturn:
        raise NoModel(f"it calls np_random.{name}, whose results cannot be listed")


def every_result[T](procedure: Callable[[Choices], T]) -> Iterator[tuple[float, T]]:
    """The probability and the result of each sequence of choices."""
    script: list[int] = []
    while True:
        choices = Choices(script)
        result, probability = procedure(choices), 1.0
        for _, options in choices.made:
            probability /= options
        yield probability, result
        made = choices.made
        while made and made[-1][0] + 1 == made[-1][1]:
            made.pop()
        if not made:
            return
        script = [choice for choice, _ in made]
        script[-1] += 1
