"""Categories of text, and the category tokens that stand for them.

Each category has a token of its own in the vocabulary, which starts all of its windows. The code
calls that token a `sign`.
"""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gpt_cli.data.vocabulary import Ids, Vocabulary
from gpt_cli.errors import GptError

# Category tokens are in Unicode's last plane, which is for private use.
FIRST_CATEGORY_TOKEN = 0x100000
MOST_CATEGORIES, LONGEST_NAME = 2000, 200


@dataclass(frozen=True)
class Categories:
    """The names and sizes of a text's categories, in the order of their category tokens.

    `sizes` counts items, or characters of running text, in the whole text. A category that only a
    base model had has the size 0.
    """

    sizes: dict[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(self.sizes.values())

    @property
    def tokens(self) -> str:
        """Returns the category tokens as a string, with one character for each category."""
        return "".join(chr(FIRST_CATEGORY_TOKEN + number) for number in range(len(self.sizes)))

    def unsigned(self, characters: str) -> str:
        """Returns `characters` without the category tokens."""
        return characters.translate(dict.fromkeys(map(ord, self.tokens)))

    def by_size(self) -> dict[str, int]:
        """Returns the size of each category that is not empty, with the largest first."""
        ordered = sorted(self.sizes.items(), key=lambda pair: (-pair[1], pair[0]))
        return {name: size for name, size in ordered if size}

    def number(self, name: str) -> int:
        """Returns the index of the named category, or raises an error that suggests similar names.

        Letter case matters only where it tells two categories apart.
        """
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
        """Samples `count` category indices, with probabilities in proportion to the sizes."""
        sizes = np.array(list(self.sizes.values()))
        return random.choice(len(sizes), count, p=sizes / sizes.sum())

    def ids(self, vocabulary: Vocabulary) -> Ids:
        """Returns the vocabulary id of each category's token."""
        return vocabulary.look_up(self.tokens)


class Numbering:
    """Gives each new category an index as a text is read, after those that are already known."""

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
