"""Regenerate the tables and figures of docs/tune-paper.md: python -m benchmarks.tune_paper [WORK].

Models that are already in WORK (build/tune-paper) are reused. The damper's table needs
BETATRON_REFERENCE_DATA, and stays as it is without.
"""

import os
import re
import sys
from pathlib import Path

from benchmarks.tune_fan_out import WORK
from benchmarks.tune_paper import tables
from benchmarks.tune_paper.experiments import Experiments
from benchmarks.tune_paper.figures import draw

PAGE = Path("docs/tune-paper.md")


def main() -> None:
    lab = Experiments(Path(sys.argv[1]) if sys.argv[1:] else WORK)
    networks = {
        (number, recipe): lab.network(number, recipe) for recipe in ("best", "paper") for number in range(8)
    }
    simulator = lab.evaluate("on-simulator", list(networks.values()), seed=5)

    ml1, ml1_paper, ml5, refined = (
        networks[1, "best"],
        networks[1, "paper"],
        networks[5, "best"],
        lab.refined(),
    )
    plain = [ml1_paper, lab.fed_decibels(ml1_paper), ml1, lab.fed_decibels(ml1), ml5, lab.fed_decibels(ml5)]
    variants = [lab.refined_by_the_papers_recipe(), *lab.single_refiners()]
    fills = lab.evaluate("on-fills", [*plain, refined, *variants, lab.ceiling()], **lab.test_fills())

    generated = {
        "claims": tables.claims(simulator, fills),
        "targets": tables.targets(simulator, fills),
        "simulator": tables.on_simulator(simulator, networks),
        "recipe": tables.readings(lab.readings_of_the_recipe()),
        "fills": tables.on_recordings(fills),
        "refiners": tables.ensembles([refined]),
    }
    if reference_data := os.environ.get("BETATRON_REFERENCE_DATA"):
        own, recordings = lab.damper(Path(reference_data))
        damper = lab.evaluate("on-damper", [*plain[:4], refined, own], **recordings)
        generated["damper"] = tables.on_recordings(damper, stability=False)

    page = PAGE.read_text()
    for name, table in generated.items():
        start, end = f"<!-- generated: {name} -->\n", "<!-- end -->"
        page, found = re.subn(
            f"{start}.*?{end}", lambda _, new=f"{start}{table}\n{end}": new, page, flags=re.S
        )
        assert found == 1, f"{PAGE} has no place for the table {name}"
        print(table, end="\n\n")
    PAGE.write_text(page)
    draw(simulator, ml1, refined, fills, PAGE.with_name("images"))


if __name__ == "__main__":
    main()
