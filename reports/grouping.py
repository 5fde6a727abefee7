"""Grouping items by a key."""

from collections.abc import Callable, Hashable, Iterable


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group the items by key, in order of first appearance. Unlike `groupby`, this needs no sorting."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
