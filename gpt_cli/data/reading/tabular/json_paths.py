"""Finds the fields of nested JSON, and works out which of them a name such as "title" means.

A field is identified by its path: the keys that lead to it, without positions in lists. In
{"songs": [{"title": "A"}, {"title": "B"}]}, the path ("songs", "title") has the values A and B. The
user may call it `songs.title` or just `title`. A name's parent is the path before it: ("songs",).
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gpt_cli.data.reading.tabular.json_file import as_text
from gpt_cli.data.reading.tabular.rows import Field, FieldError
from gpt_cli.data.vocabulary import normalise

MAX_EXAMPLES = 1000
MAX_DEPTH = 100  # the most keys in a path, which keeps a walk within Python's recursion limit

KeyPath = tuple[str, ...]


class Paths:
    """Collects the paths that have been seen in a file, and finds those that a name stands for."""

    def __init__(self, has_rows: bool) -> None:
        self.has_rows = has_rows  # whether the file is a list of rows, and not one object
        self.fields: dict[KeyPath, Field] = {}
        # These paths lead to a list. The empty path stands for the list of rows.
        self.lists: set[KeyPath] = {()} if has_rows else set()

    def add(self, values: list[Any], path: KeyPath = ()) -> None:
        """Records the values that were found at a path, and everything inside them."""
        if list in set(map(type, values)):
            self.lists.add(path)
            values = flattened(values)
        by_key = defaultdict(list)
        scalars = []
        for value in values:
            if isinstance(value, dict):
                for key, inner in value.items():
                    by_key[key].append(inner)
            else:
                scalars.append(value)
        if path and (scalars or not values):
            field = self.fields.setdefault(path, Field(name_of(path), []))
            field.count += len(scalars) - scalars.count(None) - scalars.count("")
            texts = filter(str.strip, map(as_text, scalars))
            field.examples += itertools.islice(texts, MAX_EXAMPLES - len(field.examples))
        if len(path) < MAX_DEPTH:
            for key, inner_values in by_key.items():
                self.add(inner_values, (*path, key))

    def ending_in(self, name: str) -> dict[KeyPath, KeyPath]:
        """Returns the paths that end in `name`, each mapped to the parent of that name.

        A name that starts with a dot is a whole path. Letter case matters only where it tells two
        fields of one object apart.
        """
        name = normalise(name).strip()
        parents, is_exact = {}, {}
        for path, field in self.fields.items():
            if not f".{field.name}".casefold().endswith(name.casefold()):  # This is a quick test.
                continue
            for ending, parent in _endings(path):
                if ending.casefold() == name.casefold():
                    parents[path], is_exact[path] = parent, ending == name
        with_exact_match = {parent for path, parent in parents.items() if is_exact[path]}
        return {
            path: parent
            for path, parent in parents.items()
            if is_exact[path] or parent not in with_exact_match
        }

    def is_whole_path(self, name: str) -> bool:
        return () in self.ending_in(name).values()

    def select(self, name: str) -> list[KeyPath]:
        """Returns the paths that a name stands for: at most one in each list."""
        found = self.ending_in(name)
        # Fields in lists win: "title" means the titles of an album's songs, and not the album's.
        in_lists = {path: found[path] for path in found if self.enclosing_list(path) is not None}
        found = in_lists or found
        # Outer fields win: "text" means the text of a post, and not that of a reply inside it.
        parents = set(found.values())
        paths = [path for path in found if parents.isdisjoint(ancestors(found[path]))]
        lists = {self.enclosing_list(path) for path in paths}
        if len(lists) < len(paths):
            raise self.ambiguous(name, paths)
        return paths

    def nearest(self, name: str, paths: Sequence[KeyPath]) -> list[KeyPath | None]:
        """Returns for each path the field called `name` that shares most keys with it, or None.

        For example, the `from` that goes with messages.text is messages.from, not drafts.from.
        """
        below = defaultdict(list)  # For each path, this holds the fields of that name under it.
        for other in self.ending_in(name):
            for ancestor in ancestors(other):
                below[ancestor].append(other)
        found: list[KeyPath | None] = []
        for path in paths:
            shared = max((each for each in prefixes(path) if each in below), key=len, default=())
            others = below.get(shared, [])
            if not self.has_rows and shared != path[:-1]:
                # A field in another list describes other things, so it cannot go with this one.
                own_lists = {None, *prefixes(path)}
                others = [other for other in others if self.enclosing_list(other) in own_lists]
            shortest = min(map(len, others), default=0)
            others = [other for other in others if len(other) == shortest]
            if len(others) > 1:
                raise self.ambiguous(name, others)
            found.append(others[0] if others else None)
        return found

    def enclosing_list(self, path: KeyPath) -> KeyPath | None:
        """Returns the innermost list that the path goes through, or else the one it ends in."""
        for prefix in [*reversed(ancestors(path)), path]:
            if prefix in self.lists:
                return prefix
        return None

    def ambiguous(self, name: str, paths: Iterable[KeyPath]) -> FieldError:
        """Returns the error for a name that matches several paths."""
        names = [self.fields[path].name for path in itertools.islice(paths, 2)]
        return FieldError(
            f"has several fields that end in {name!r}, such as .{names[0]} and .{names[1]}. "
            "Give more of the path."
        )


def name_of(path: KeyPath) -> str:
    """Returns a path as a user would type it."""
    return ".".join(normalise(key).strip() for key in path)


def _endings(path: KeyPath) -> list[tuple[str, KeyPath]]:
    """Returns each name for a path, with its parent. For ("a", "b"), they are .a.b, a.b and b."""
    endings = [(name_of(path[start:]), path[:start]) for start in range(len(path))]
    return [(f".{name_of(path)}", ()), *endings]


def ancestors(path: KeyPath) -> list[KeyPath]:
    """Returns the paths that lead towards this one. For ("a", "b"), they are () and ("a",)."""
    return [path[:length] for length in range(len(path))]


def prefixes(path: KeyPath) -> list[KeyPath]:
    return [*ancestors(path), path]


def common_prefix(one: KeyPath, other: KeyPath) -> KeyPath:
    return max(set(prefixes(one)) & set(prefixes(other)), key=len)


def flattened(values: list[Any]) -> list[Any]:
    """Returns the values with each list among them replaced by what it holds."""
    while list in set(map(type, values)):
        lists = (value if isinstance(value, list) else [value] for value in values)
        values = list(itertools.chain.from_iterable(lists))
    return values


def value_at(value: Any, path: KeyPath) -> Any:
    """Returns the value at the end of the path, or a list of them if the path meets a list."""
    for depth, key in enumerate(path):
        if isinstance(value, list):
            return [value_at(each, path[depth:]) for each in value]
        value = value.get(key) if isinstance(value, dict) else None
    return value
