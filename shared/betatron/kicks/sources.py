"""From what a user names, files, folders, archives or turns in memory, to each kick's analysis."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from betatron.errors import InputError
from betatron.files.archives import unpacked
from betatron.kicks.single.kick import Kick, analyse_kick
from betatron.recordings.bpm_turns import BpmTurns, holds_bpm_turns, read_bpm_turns

if TYPE_CHECKING:
    from turn_by_turn import TbtData

Source: TypeAlias = "str | os.PathLike[str] | TbtData | BpmTurns"


def analyse_each(
    sources: Iterable[Source], share: int = 0, shares: int = 1
) -> Iterator[tuple[int, list[Kick]]]:
    """Each file's number and kicks, holding one file at a time. A worker takes its `share` of the files."""
    for number, source in enumerate(_each_file(sources)):
        if number % shares == share:
            yield number, _bunches(source, number)


def kick_files(folder: Path) -> list[Path]:
    """Notes, models and results that lie beside the kicks are passed over."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    shown = (
        path for path in files if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return list(filter(holds_bpm_turns, shown))


def _each_file(sources: Iterable[Source]) -> Iterator["tuple[Path, str] | TbtData | BpmTurns"]:
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield source
            continue
        with unpacked(Path(source)) as root:
            if not root.is_dir():
                yield root, root.name
            elif files := kick_files(root):
                yield from ((path, path.relative_to(root).as_posix()) for path in files)
            else:
                raise InputError(f"{root}: holds no turn-by-turn files")


def _bunches(source: "tuple[Path, str] | TbtData | BpmTurns", number: int) -> list[Kick]:
    """A file is refused only if none of its bunches can be analysed: a kicker may reach just some."""
    if isinstance(source, tuple):
        bunches: Iterable[BpmTurns] = read_bpm_turns(*source)
    elif isinstance(source, BpmTurns):
        bunches = [source]
    elif hasattr(source, "matrices"):
        bunches = BpmTurns.each_of(source, Path(source.meta.get("file", f"kick {number + 1}")).name)
    else:
        raise InputError(f"a kick must be a path or turn_by_turn's TbtData, not {type(source).__name__}")
    kicks, refusals = [], {}
    for bunch in bunches:
        try:
            kicks.append(analyse_kick(bunch))
        except InputError as error:
            refusals[bunch.bunch] = str(error)
    if not kicks:
        raise InputError(next(iter(refusals.values()), f"kick {number + 1} has no bunch"))
    kicks[0].facts.warnings += [f"Bunch {bunch} is left out. {why}" for bunch, why in refusals.items()]
    return kicks


def without_copies(kicks: Sequence[Kick]) -> list[Kick]:
    """The same acquisition twice would halve the variances for nothing."""
    first: dict[bytes, Kick] = {}
    for kick in kicks:
        if (content := kick.orbit.tobytes() + kick.phasors.tobytes()) in first:
            first[content].facts.warnings.append(
                f"{kick.label} is a copy of {first[content].label}, and counts once."
            )
        first.setdefault(content, kick)
    return list(first.values())
