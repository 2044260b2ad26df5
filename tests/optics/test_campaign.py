"""A few dozen cases of benchmarks/magnet_campaign."""

from benchmarks.magnet_campaign.__main__ import run


def test_every_claim_holds_or_a_refusal_names_the_cause():
    outcomes = list(run(range(36)))
    assert [str(one) for one in outcomes if one.worst > 5 or (one.refusal and not one.names_its_cause)] == []
    assert sum(not one.refusal for one in outcomes) >= 25
