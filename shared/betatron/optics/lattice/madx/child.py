"""The process that holds MAD-X. It runs as a script, and answers JSON lines with JSON lines.

A MAD-X file is a program, which can run commands and open any file. So before reading one, this
process gives up every file outside its working folder, the right to execute anything, and TCP.
"""

import ctypes
import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

import cpymad.libmadx as libmadx

# The LHC needs about 0.5 GB.
MAX_MEMORY_BYTES = 4 << 30
MAX_FILE_BYTES = 256 << 20

_PR_SET_PDEATHSIG = 1
_TCP_BIND_AND_CONNECT = 0b11
_OTHER_PROCESSES_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11


def confine() -> bool:
    """Restrict this process to its working folder. False if the system can't."""
    if sys.platform != "linux":
        return False
    import landlock

    # A long match must not outlive the worker or the command that asked for it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    limits = {resource.RLIMIT_AS: MAX_MEMORY_BYTES, resource.RLIMIT_FSIZE: MAX_FILE_BYTES}
    for limit, size in (limits | {resource.RLIMIT_CORE: 0}).items():
        with suppress(ValueError):  # The inherited limit is lower already.
            resource.setrlimit(limit, (size, size))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it, and MAD-X ignores failed writes.
    try:
        access = landlock.FSAccess
        rules = landlock.Ruleset()
        plain_files = access.READ_FILE | access.WRITE_FILE | access.TRUNCATE | access.MAKE_REG
        rules.allow(".", rules=(plain_files | access.READ_DIR | access.REMOVE_FILE) & access.all())
        rules.apply()
        _give_up_the_network()
    except landlock.LandlockError:
        return False
    return True


def _give_up_the_network() -> None:
    """Landlock covers TCP from Linux 6.7, and signals from 6.12. The package knows only about files."""
    from landlock import plumbing

    class Attributes(plumbing.RulesetAttr):
        _fields_ = (("network", ctypes.c_uint64), ("scoped", ctypes.c_uint64))

    version = plumbing.landlock_abi_version()
    if version >= 4:
        scoped = _OTHER_PROCESSES_SIGNALS_AND_ABSTRACT_SOCKETS if version >= 6 else 0
        attributes = Attributes(0, _TCP_BIND_AND_CONNECT, scoped)
        ruleset = plumbing.get_create_ruleset()(ctypes.byref(attributes), ctypes.sizeof(attributes), 0)
        plumbing.get_restrict_self()(ruleset, 0)


def answer(request: dict[str, Any]) -> Any:
    match request:
        case {"run": script}:
            return libmadx.input(script)
        case {"evaluate": expressions}:
            return [libmadx.eval(expression) for expression in expressions]
        case {"table": table, "columns": columns, "rows": rows}:
            if not (libmadx.table_exists(table) and libmadx.get_table_row_count(table)):
                return None
            chosen = slice(None) if rows is None else rows
            return {name: libmadx.get_table_column(table, name.lower())[chosen].tolist() for name in columns}
        case {"sequences": _}:
            return {name: _direction(name) for name in libmadx.get_sequence_names()}
        case {"lengths": names}:
            return [libmadx.get_sequence_length(name).value for name in names]
        case {"variables": _}:
            return libmadx.get_globals()
        case {"multipoles": names}:
            elements = (libmadx.get_global_element(libmadx.get_global_element_index(name)) for name in names)
            return [element["data"]["knl"].value for element in elements]
        case {"errors": sequence}:
            return _errors(sequence) if libmadx.is_sequence_expanded(sequence) else ([], [])
    raise ValueError(request)


def _errors(sequence: str) -> tuple[list[str], list[tuple[int, list[float]]]]:
    """Every element's name; and the place and errors of those that have some, in the order of `seterr`."""
    names, errors = [], []
    for place in range(libmadx.get_expanded_element_count(sequence)):
        node = libmadx.get_expanded_element(sequence, place)
        names.append(node["name"].upper())
        field, alignment = node["field_errors"], node["align_errors"]
        if field or alignment:
            orders = [size for pair in zip(*field, strict=True) for size in pair] if field else [0.0] * 42
            errors.append((place, [*orders, *(alignment[:6] if alignment else [0.0] * 6)]))
    return names, errors


def _direction(sequence: str) -> int | None:
    with suppress(RuntimeError):
        return int(libmadx.get_sequence_beam(sequence)["data"]["bv"].value)
    # A beam is attached only by `use`.
    return int(libmadx.eval(f"beam%{sequence}->bv")) if sequence in libmadx.get_beam_names() else None


def main() -> None:
    # MAD-X prints to standard output, so the replies take it over and MAD-X gets the log.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    libmadx.start()
    libmadx.eval("0")  # Imports what it needs while that is still allowed.
    print(json.dumps(confine()), file=replies)
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), file=replies)


if __name__ == "__main__":
    main()
