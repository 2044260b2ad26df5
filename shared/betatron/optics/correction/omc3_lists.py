"""omc3's JSON files of correctors. Each holds named lists, some of which are alternatives."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from pydantic import TypeAdapter

from betatron.errors import InputError, reading
from betatron.optics.correction.correctors import permitted
from betatron.optics.lattice.circuits import Circuits
from betatron.optics.lattice.lhc import is_squeezed
from betatron.optics.lattice.ring import Ring

_USUAL, _USUAL_SKEW = ("MQM", "MQT", "MQTL", "MQY"), "MQS"
# The endings of lists that are alternatives: for injection, and for squeezed optics.
_INJECTION, _TOP = "_INJ", "_TOP"


class CorrectorLists:
    """The lists in some files, given by their `texts`, and the names of those that the user `wants`."""

    def __init__(self, texts: Mapping[Path, str], wants: Sequence[str]) -> None:
        self._files = {path: _lists(path, text) for path, text in texts.items()}
        self._wanted = [name.strip().upper() for name in wants]
        names = [name for lists in self._files.values() for name in lists if name]
        if absent := [name for name in self._wanted if name not in names]:
            there = f"there are {_listed(names)}" if names else "give omc3's JSON file as `circuits`"
            raise InputError(f"circuit_lists: no list is named {absent[0]}; {there}")
        if all(any(name.endswith(ending) for name in self._wanted) for ending in (_INJECTION, _TOP)):
            raise InputError(f"circuit_lists: the {_INJECTION} and {_TOP} lists are alternatives; name one")

    def chosen(self, path: Path, known: Circuits, rings: Sequence[Ring]) -> list[str] | None:
        """One file's circuits, or None if the user wants none of its lists.

        Where the user has named neither circuits nor lists, only the `permitted` circuits are taken.
        """
        lists = self._files[path]
        if "" in lists:
            return lists[""]
        if self._wanted:
            return [circuit for name in self._wanted for circuit in lists.get(name, [])] or None
        if _USUAL_SKEW in lists:
            return lists[_USUAL_SKEW]
        names = [name for name in _USUAL if name in lists] or _for_this_optics(path, lists, rings[0])
        return permitted(known.only(circuit for name in names for circuit in lists[name]), rings).names


def _lists(path: Path, text: str) -> dict[str, list[str]]:
    """A bare list has the empty name."""
    with reading(path, "omc3's list of correctors"):
        if text.lstrip().startswith("["):
            text = f'{{"": {text}}}'
        lists = TypeAdapter(dict[str, list[str]]).validate_json(text)
    return {name.strip().upper(): [one.strip().lower() for one in own] for name, own in lists.items()}


def _for_this_optics(path: Path, lists: dict[str, list[str]], ring: Ring) -> list[str]:
    """All lists but those for the LHC's other state, if no alternatives are left among them."""
    names, squeezed = list(lists), is_squeezed(ring)
    if squeezed is not None:
        names = [name for name in names if not name.endswith(_INJECTION if squeezed else _TOP)]
    for one, other in combinations(names, 2):
        if {one[-4:], other[-4:]} == {_INJECTION, _TOP} or not set(lists[one]).isdisjoint(lists[other]):
            raise InputError(f"{path}: has alternatives; choose from {_listed(names)} with `circuit_lists`")
    if lists and not names:
        raise InputError(f"{path}: {_listed(list(lists))} is not for this optics; see `circuit_lists`")
    return names


def _listed(names: list[str]) -> str:
    return ", ".join(names)[:300]
