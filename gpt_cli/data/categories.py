"""Categories. Each has a character of its own in the vocabulary, which starts all its windows."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.errors import GptError

FIRST_SIGN = 0x100000  # Unicode leaves its last plane to private use
MOST_CATEGORIES, LONGEST_NAME = 2000, 200


@dataclass(frozen=True)
class Categories:
    """`sizes` are in the whole text: items, or characters of running text.

    They are in the order of their signs. Those that only a base model had have the size 0.
    """

    sizes: dict[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(self.sizes.values())

    @property
    def signs(self) -> str:
        return "".join(chr(FIRST_SIGN + number) for number in range(len(self.sizes)))

    def unsigned(self, characters: str) -> str:
        return characters.translate(dict.fromkeys(map(ord, self.signs)))

    def by_size(self) -> dict[str, int]:
        ordered = sorted(self.sizes.items(), key=lambda pair: (-pair[1], pair[0]))
        return {name: size for name, size in ordered if size}

    def number(self, name: str) -> int:
        """Letter case counts only where it tells two apart."""
        if not self:
            raise GptError("This model has no categories. Train one with --by.")
        names, folded = list(self.sizes), {known.casefold(): known for known in self.by_size()}
        if name in self.sizes or name.casefold() in folded:
            return names.index(name if name in self.sizes else folded[name.casefold()])
        near = [known for known in folded if name.casefold() in known][:5]
        near += difflib.get_close_matches(name.casefold()[:LONGEST_NAME], folded, 5, cutoff=0)
        nearest = ", ".join(repr(folded[known]) for known in list(dict.fromkeys(near))[:5])
        raise GptError(
            f"The model has no category {name!r:.80}. The nearest: {nearest}. `gpt info` lists "
            "all, and --category chooses one."
        )

    def draw(self, count: int, random: np.random.Generator) -> Ids:
        """Their numbers, each as often as it occurs."""
        sizes = np.array(list(self.sizes.values()))
        return random.choice(len(sizes), count, p=sizes / sizes.sum())

    def ids(self, vocabulary: Vocabulary) -> Ids:
        """Of each one's sign."""
        return vocabulary.look_up(self.signs)


class Numbering:
    """Numbers categories as a text is read, after those that are known already."""

    def __init__(self, known: Iterable[str]) -> None:
        self.numbers = {name: number for number, name in enumerate(known)}

    def __call__(self, names: list[str]) -> Ids:
        for name in dict.fromkeys(names):
            self.numbers.setdefault(name, len(self.numbers))
            if len(self.numbers) > MOST_CATEGORIES or len(name) > LONGEST_NAME:
                raise GptError(
                    f"--by can give {MOST_CATEGORIES:,} categories, with names of {LONGEST_NAME} "
                    f"characters. {name!r:.60} is past that. Choose something that items share."
                )
        return np.fromiter(map(self.numbers.__getitem__, names), np.int16, len(names))
