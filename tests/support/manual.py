"""Reading the manual's code blocks, and running a page's in order.

Run as a script, with a page and a server's URL and key, in the folder to work in.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SERVER, SKIP = "<!-- test: server -->", "<!-- test: skip -->"


class Block(NamedTuple):
    language: str
    code: str
    line: int
    skipped: bool
    on_server: bool


def blocks_of(page):
    text = page.read_text()
    return [
        Block(
            found["language"],
            found["code"],
            text.count("\n", 0, found.start()) + 1,
            text[: found.start()].rstrip().endswith(SKIP),
            SERVER in text[: found.start()],
        )
        for found in re.finditer(r"^```(?P<language>\w*)\n(?P<code>.*?)^```$", text, re.M | re.S)
        if found["language"] in ("sh", "python")
    ]


def run_page(page, url, key):
    names = {"__name__": "__main__"}
    # Each block has its own shell, which takes over the variables, functions and folder of the one before.
    state = Path(".shell").absolute()
    state.touch()
    for block in blocks_of(page):
        if block.skipped:
            continue
        if block.on_server:
            os.environ.update(BETATRON_SERVER=url, BETATRON_API_KEY=key)
        print(f"--- {page.name}, line {block.line}", flush=True)
        if block.language == "python":
            exec(compile("\n" * block.line + block.code, page, "exec"), names)
        else:
            keep = f'{{ export -p; declare -f; echo "cd \\"$PWD\\""; }} > "{state}"'
            script = f'source "{state}"\nset -aeo pipefail\n{block.code}\n{keep}'
            if subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL).returncode:
                sys.exit(f"{page.name}: the block at line {block.line} failed")


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), *sys.argv[2:])
