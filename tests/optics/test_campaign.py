"""A few dozen cases of benchmarks/magnet_campaign."""

from benchmarks.magnet_campaign.__main__ import run

# A fault that looks like a momentum offset, a model with faint field errors, and two with a huge dispersion.
HARD = (200_524, 200_590, 200_785, 300_427)


def test_every_claim_holds_or_a_refusal_names_the_cause():
    outcomes = list(run([*range(36), *HARD]))
    assert [str(one) for one in outcomes if one.worst > 5 or (one.refusal and not one.names_its_cause)] == []
    assert sum(not one.refusal for one in outcomes) >= 25
