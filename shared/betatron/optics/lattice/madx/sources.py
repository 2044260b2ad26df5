"""Where a lattice's MAD-X files are: in its folder, in a folder that the user names, or downloaded."""

import hashlib
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from betatron.errors import InputError
from betatron.files.fingerprint import Fingerprint, sha256_of
from betatron.manifest import MANIFEST_FILE
from betatron.optics.lattice.madx.downloads import published_file
from betatron.optics.lattice.manifest import LatticeManifest
from betatron.optics.lattice.recipe import BUILT_IN, RECIPE_FILE, Recipe, read_recipe

MADX_SUFFIXES = (".madx", ".mad", ".seq")
# What registering adds to a lattice's folder.
TABLES_FOLDER = "tables"
STORED_TABLES = f"{TABLES_FOLDER}/beam?.parquet"
# The LHC's files are 3 MB.
MAX_LATTICE_BYTES = 200 << 20
_NOT_FOR_MADX = re.compile(rf"\.|{TABLES_FOLDER}/|(\w+\.toml|summary\.json|report\.\w+)$")


@dataclass(frozen=True, eq=False)
class LatticeFiles:
    """A recipe, and the path of every file that MAD-X may read, by the name that MAD-X knows it under.

    `origin` is what the user named. A `trusted` source holds only betatron's own or hash-checked files.
    Two with the same recipe and files are equal, wherever they are.
    """

    origin: Path
    recipe: Recipe
    files: dict[str, Path]
    trusted: bool

    def __post_init__(self) -> None:
        if missing := [name for name in self.recipe.files if name not in self.files]:
            raise InputError(f"{self.origin / missing[0]}: no such file")
        if sum(file.stat().st_size for file in self.files.values()) > MAX_LATTICE_BYTES:
            raise InputError(f"{self.origin}: a lattice's files may take {MAX_LATTICE_BYTES >> 20} MB in all")

    def __hash__(self) -> int:
        return hash(self._identity)  # Found now, since the files may be gone when it is compared.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LatticeFiles) and self._identity == other._identity

    @cached_property
    def _identity(self) -> tuple[str, Fingerprint]:
        # A registered lattice brings its own optics, which must not stand in for another folder's.
        return self.digest, Fingerprint.of_folder(self.origin, [STORED_TABLES])

    @cached_property
    def digest(self) -> str:
        hashes = [f"{name}:{sha256_of(path)}" for name, path in sorted(self.files.items())]
        return hashlib.sha256(f"{self.recipe.model_dump_json()}{hashes}".encode()).hexdigest()


def find_source(model: str | Path, named_folder: Path | None = None) -> LatticeFiles | None:
    """The MAD-X files of a built-in lattice, a folder with a recipe, or one MAD-X file; else None.

    A built-in lattice's published files come from `named_folder` or `BETATRON_LATTICE_FILES`, if given.
    """
    path = BUILT_IN.get(str(model), Path(model))
    if path.suffix.lower() in MADX_SUFFIXES and path.is_file():
        name = re.sub(r"[^\w.]|^\.", "_", path.name)
        return LatticeFiles(path, Recipe(files=[name]), {name: path}, trusted=False)
    if not (path / RECIPE_FILE).is_file() or _registered_as_tables(path):
        return None
    return folder_source(path, read_recipe(path), named_folder)


def folder_source(folder: Path, recipe: Recipe, named_folder: Path | None = None) -> LatticeFiles:
    """The files of a folder, to be read as `recipe` says."""
    files: dict[str, Path] = {}
    for parent, inside, names in os.walk(folder):
        # Hidden folders, and the results of jobs that were run beside the lattice, are no part of it.
        inside[:] = [
            name for name in inside if name[0] != "." and not Path(parent, name, MANIFEST_FILE).exists()
        ]
        found = {Path(parent, name).relative_to(folder).as_posix(): Path(parent, name) for name in names}
        files |= {
            name: file for name, file in found.items() if file.is_file() and not _NOT_FOR_MADX.match(name)
        }
    trusted = folder in BUILT_IN.values()
    # Only betatron's own recipes download: an uploaded one must not make a server fetch addresses.
    if trusted and (folder / "sources.toml").is_file():
        for name, source in tomllib.loads((folder / "sources.toml").read_text()).items():
            files[name] = published_file(name, source["url"], source["sha256"], named_folder)
    return LatticeFiles(folder, recipe, files, trusted)


def _registered_as_tables(folder: Path) -> bool:
    """Then a recipe in the folder is left over from an earlier lattice."""
    with suppress(InputError):
        return not LatticeManifest.read(folder).has_madx
    return False
