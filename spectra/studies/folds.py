"""Dealing scenes into folds, so that those which show the same things stay together."""

import collections
import fnmatch
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .._base import _checks
from .._scenes.sets import scene_seed
from ..evaluation.seen import was_fitted_to

Groups = Iterable[str | Iterable[Any]] | Mapping[Any, Any]

_CAVE = (
    ("face", "photo_and_face"),
    ("chart_and_stuffed_toy", "stuffed_toys"),
    (
        *(
            f"fake_and_real_{what}"
            for what in ("food", "lemon_slices", "lemons", "peppers", "strawberries", "tomatoes")
        ),
        *("real_and_fake_apples", "real_and_fake_peppers"),
    ),
)
"""The scenes that show one person, or seem to share objects."""


def _matching(pattern: Any, names: Collection[str]) -> list[str]:
    if found := [str(pattern)] if str(pattern) in names else fnmatch.filter(names, str(pattern)):
        return found
    nearest = _checks.similar(str(pattern), names)
    raise ValueError(f"a group has {pattern!r}, which matches no scene; the nearest names are {nearest}")


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _members(groups: Groups | None, names: Collection[str]) -> list[list[str]]:
    """Return the scenes of each group."""
    if groups is None:
        records = ({"scenes": [f"{name}_ms" for name in group]} for group in _CAVE)
        return [[name for name in names if was_fitted_to(record, name)] for record in records]  # under any usual name
    if not _is_several(groups):
        raise TypeError(f"groups is {groups!r}; pass lists of scenes' names, such as [['face', 'photo_and_face']]")
    if isinstance(labels := groups, Mapping):
        groups = labels.values()
        if not any(map(_is_several, groups)):
            groups = [[name for name in labels if labels[name] == label] for label in dict.fromkeys(groups)]
    patterns = (group if _is_several(group) else [group] for group in groups)
    return [[name for pattern in group for name in _matching(pattern, names)] for group in patterns]


def grouped(names: Collection[str], groups: Groups | None, digests: Mapping[Any, str]) -> dict[str, str]:
    """Return each scene's group, named after its first member. Copies of a scene, and groups that overlap, are one."""
    copies = collections.defaultdict(list)
    for name, digest in digests.items():
        copies[digest].append(str(name))
    found = {name: {name} for name in names}
    for members in (*_members(groups, names), *copies.values()):
        joined = set[str]().union(*(found[name] for name in members))
        found |= dict.fromkeys(joined, joined)
    return {name: min(members) for name, members in found.items()}


def dealt(groups: Mapping[str, str], count: int) -> dict[str, int]:
    """Return each scene's fold. The folds are as even as the groups allow, whatever the order of the scenes."""
    sizes = collections.Counter(groups.values())
    if len(sizes) < count:
        raise ValueError(
            f"{count} folds need as many separate scenes or groups, and there are {len(sizes)}; "
            "use fewer folds, or add scenes"
        )
    loads, folds = [0] * count, dict[str, int]()
    for group in sorted(sizes, key=lambda group: (-sizes[group], scene_seed(0, group, "fold"))):
        folds[group] = loads.index(min(loads))
        loads[folds[group]] += sizes[group]
    return {name: folds[group] for name, group in groups.items()}
