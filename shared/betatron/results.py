"""Running any job kind from Python, and reading the folder that it leaves."""

import json
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from betatron.errors import InputError, NotFoundError, describe
from betatron.files.out_folder import files_in, record_in
from betatron.jobs.kinds import get_kind
from betatron.jobs.local import run_here
from betatron.manifest import MANIFEST_FILE
from betatron.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

    from betatron.reports import Report

_TABLES = (".csv", ".tfs", ".parquet")


class Result(os.PathLike[str]):
    """The folder of a finished job. It is a path, so it can be the input of another job.

    With no `folder`, the files are temporary: they are deleted with this object.
    `stored_id` is its id on the server that it came from, if any.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, stored_id: str | None = None) -> None:
        if folder is None:
            folder = tempfile.mkdtemp(prefix="betatron-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.folder, self.stored_id = Path(folder), stored_id

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Result({str(self.folder)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self._file(MANIFEST_FILE).read_bytes())

    @property
    def files(self) -> list[str]:
        """The job's own, where the folder also holds others."""
        if record := record_in(self.folder):
            return sorted(name for name in record.files if (self.folder / name).is_file())
        return sorted(path.relative_to(self.folder).as_posix() for path in files_in(self.folder))

    @property
    def report(self) -> "Report":
        """The plots and tables. In a notebook it shows itself."""
        from betatron.reports import Report

        return Report.read(self._file("report.json").parent)

    def table(self, name: str | None = None) -> "pd.DataFrame":
        """A CSV, TFS or Parquet file of the job's. The default is its main one, such as `tune.csv`.

        The DataFrame of a TFS file also has its `headers`.
        """
        import pandas as pd

        tables = [file for file in self.files if file.endswith(_TABLES)]
        main = [
            file for file in tables if file in ("tune.csv", "tunes.tfs", "magnets.tfs", "changes.tfs")
        ] or tables
        if name is None and len(main) == 1:
            name = main[0]
        if name not in tables:
            raise NotFoundError(
                f"name one of the tables in {self.folder}: {', '.join(tables) or 'it has none'}"
            )
        path = self.folder / str(name)
        if path.suffix == ".tfs":
            from tfs import TfsDataFrame

            from betatron.files.tfs import read_as_written

            rows, headers = read_as_written(path)
            return TfsDataFrame(rows, headers=headers)
        return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)

    def _repr_html_(self) -> str | None:
        return self.report._repr_html_() if (self.folder / "report.json").exists() else None

    def _file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise NotFoundError(f"{self.folder} has no {name}")
        return self.folder / name


def run(kind: str, /, out: str | os.PathLike[str] | None = None, **params: Any) -> Result:
    """Run a job in this process. `params` are the options of its command.

    >>> run("tune", file="example/ramp.npy", window=(0.26, 0.31)).table()  # doctest: +SKIP
    """
    checked, result = checked_params(kind, params), Result(out)
    with progress_bar() as on_progress:
        run_here(get_kind(kind), checked, result.folder, on_progress)
    return result


def checked_params(kind: str, params: dict[str, Any]) -> BaseModel:
    """Validate Python arguments. Paths and NumPy values are accepted, and one value for a list of them."""
    declared = get_kind(kind).params
    plain = to_jsonable_python(params, fallback=_plain)
    try:
        return declared.model_validate(_wrap_single_values(declared, plain))
    except ValidationError as error:
        raise InputError(describe(error)) from None


def _wrap_single_values(declared: type[BaseModel], params: dict[str, Any]) -> dict[str, Any]:
    """Put each lone value that is given for a list parameter into a list."""
    lists = {name for name, field in declared.model_fields.items() if _takes_list(field.annotation)}
    return {
        name: [value] if name in lists and isinstance(value, str | int | float) else value
        for name, value in params.items()
    }


def _takes_list(annotation: Any) -> bool:
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return any(get_origin(option) is list for option in options)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"a parameter can't be of type {type(value).__name__}")
