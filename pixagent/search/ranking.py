"""Ranks keys by evidence: which keys hold each term of the query, and which are nearest to it in meaning.

Evidence spreads to neighbours, because an answer seldom repeats the words of its question. Each term
counts once for a text, by its best match nearby, so covering the query beats repeating one word of it.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pixagent.store.index import Scope
from pixagent.store.vectors import Floats, Keys

_STRONGEST = 300  # how many of the texts that match on their own are looked at with their surroundings
_MEANING = 0.6  # the weight of the nearest text in meaning, beside 1 for the best match of words


def rank(
    postings: Sequence[str],
    nearest: tuple[Keys, Floats] | None,
    scope: Scope,
    spread: Mapping[int, float],
    reach: int,
    count: int,
) -> dict[int, float]:
    """The best `count` keys with their scores, best first. Some may be places where no text is.

    `spread` gives the share of a match that counts for the text so many places after it. Only texts within
    `reach` of a match are found.
    """
    holders = [keys for joined in postings if len(keys := _holders(joined, scope))]
    rarities = np.array([_rarity(len(keys), scope.size) for keys in holders], np.float32)
    near, closeness = nearest or (np.empty(0, np.int64), np.empty(0, np.float32))
    anchors = np.concatenate([_strongest(holders, rarities, max(_STRONGEST, count)), near])
    if not len(anchors):
        return {}
    grid, found = _around(anchors, reach + max(map(abs, spread))), _around(anchors, reach)
    found = found[is_within(found, scope)]
    at = np.searchsorted(grid, found)

    scores = np.zeros(len(found), np.float32)
    if holders:
        matches = np.array([_values_at(grid, keys, np.float32(1)) for keys in holders])
        scores += _scaled(rarities @ _spread(matches, at, spread))
    if len(near):
        order = np.argsort(near)
        meaning = _values_at(grid, near[order], closeness[order])
        scores += _MEANING * _spread(meaning[None], at, spread)[0]
    best = np.lexsort((-found, -scores))[:count]
    return {
        key: score for key, score in zip(found[best].tolist(), scores[best].tolist(), strict=True) if score
    }


def closeness_of(cosines: Floats, is_all: bool) -> Floats:
    """Cosines from 0 to 1, since each embedder has a range of its own. The last of the nearest few is no
    evidence; if they are all there are, any that points the query's way is some."""
    floor = max(0, cosines.min(initial=1) - (0.01 if is_all else 1e-6))
    return _scaled(np.maximum(cosines - floor, 0))


def is_within(keys: Keys, scope: Scope) -> NDArray[np.bool]:
    edges = np.array([(first, last + 1) for first, last in scope.ranges], np.int64).ravel()
    return np.searchsorted(edges, keys, side="right") % 2 == 1  # type: ignore[no-any-return]


def _holders(joined: str, scope: Scope) -> Keys:
    keys = np.sort(np.fromstring(joined, np.int64, sep=","), kind="stable")
    return keys[is_within(keys, scope)]


def _rarity(holders: int, size: int) -> float:
    """BM25's inverse document frequency."""
    return float(np.log1p((max(size - holders, 0) + 0.5) / (holders + 0.5)))


def _strongest(holders: list[Keys], rarities: Floats, count: int) -> Keys:
    """The keys whose own terms weigh the most. Of equals, the latest."""
    if not holders:
        return np.empty(0, np.int64)
    keys = np.concatenate(holders)
    order = np.argsort(keys, kind="stable")
    keys, weights = keys[order], np.repeat(rarities, list(map(len, holders)))[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[starts[np.argsort(np.add.reduceat(weights, starts), kind="stable")[-count:]]]


def _around(keys: Keys, distance: int) -> Keys:
    near = np.sort((keys[:, None] + np.arange(-distance, distance + 1)).ravel())
    distinct: Keys = near[np.diff(near, prepend=-1) != 0]
    return distinct


def _values_at(grid: Keys, keys: Keys, values: Floats | np.float32) -> Floats:
    """The value of each key of the grid, or 0. Both lists of keys are sorted."""
    at = np.minimum(np.searchsorted(keys, grid), len(keys) - 1)
    return np.where(keys[at] == grid, np.broadcast_to(values, keys.shape)[at], 0).astype(np.float32)


def _spread(evidence: Floats, at: Keys, spread: Mapping[int, float]) -> Floats:
    """For each row of evidence, the best that reaches each of the places `at`."""
    best: Floats = np.max([share * evidence[:, at - distance] for distance, share in spread.items()], axis=0)
    return best


def _scaled(values: Floats) -> Floats:
    return values / (values.max(initial=0) or 1)
