"""The process that holds MAD-X. It runs as a script, and answers JSON lines with JSON lines.

A MAD-X file is a program, which can run commands and open any file. So before reading one, this
process gives up every file outside its working folder, and the right to execute anything.
"""

import ctypes
import json
import os
import signal
import sys
from typing import Any

import cpymad.libmadx as libmadx

_PR_SET_PDEATHSIG = 1


def confine() -> bool:
    """Restrict this process to its working folder. False if the system can't."""
    if sys.platform != "linux":
        return False
    import landlock

    # A long match must not outlive the worker or the command that asked for it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        access = landlock.FSAccess
        rules = landlock.Ruleset()
        plain_files = access.READ_FILE | access.WRITE_FILE | access.TRUNCATE | access.MAKE_REG
        rules.allow(".", rules=(plain_files | access.READ_DIR | access.REMOVE_FILE) & access.all())
        rules.apply()
    except landlock.LandlockError:
        return False
    return True


def answer(request: dict[str, Any]) -> Any:
    match request:
        case {"run": script}:
            return libmadx.input(script)
        case {"evaluate": expressions}:
            return [libmadx.eval(expression) for expression in expressions]
        case {"table": table, "columns": columns}:
            if not libmadx.table_exists(table):
                return None
            return {name: libmadx.get_table_column(table, name.lower()).tolist() for name in columns}
        case {"sequences": _}:
            return libmadx.get_sequence_names()
    raise ValueError(request)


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
