import numpy as np
import pytest

from betatron.errors import InputError
from betatron.optics.lattice.loading import load_rings
from betatron.optics.simulation.building import prepare_dataset
from betatron.optics.simulation.ensemble import Ensemble
from betatron.optics.simulation.error_model import Effect, ErrorModel, Measured
from betatron.optics.simulation.features import draw_noise


@pytest.fixture(scope="module")
def rings():
    return load_rings("collider")


def drawn(rings, family, **model):
    ensemble = Ensemble(rings, ErrorModel(**model))
    members = np.flatnonzero(ensemble.targets["FAMILY"] == family)
    return ensemble.draw(np.random.default_rng(0), 4000)[members]


def test_uniform_and_cut_gaussian_errors(rings):
    uniform, gaussian = drawn(rings, "MQ"), drawn(rings, "MQ", distribution="gaussian", cut=2, scale=2)
    assert (uniform.std(), np.abs(uniform).max()) == pytest.approx((19e-4, 19e-4 * 3**0.5), rel=0.01)
    assert (gaussian.std(), np.abs(gaussian).max()) == pytest.approx((0.8796 * 38e-4, 76e-4), rel=0.01)


def test_the_triplets_share_a_systematic_error(rings):
    errors = drawn(rings, "MQX")
    assert errors.std(axis=0, ddof=1).mean() == pytest.approx(4e-4, rel=0.03)
    assert errors.mean(axis=0).std() == pytest.approx(np.hypot(10e-4 / 3**0.5, 1e-4), rel=0.03)


def test_a_given_family_goes_before_the_priors(rings):
    errors = drawn(rings, "Q4", families=[{"name": "Q4", "pattern": r"mqy\.4r", "rms": 1e-2}])
    assert len(errors) == 4 and errors.std() == pytest.approx(1e-2, rel=0.02)


def test_folding_follows_equation_1(rings):
    ensemble = Ensemble(rings, ErrorModel(effects=[Effect(kind="dx", pattern="MS", rms=3e-3, fold=True)]))
    errors = ensemble.draw(np.random.default_rng(0), 20_000)
    elements = rings[0].elements.set_index("NAME")
    added = 3e-3 * elements["K2L"]["MS.15R1.B1"] / elements["K1L"]["MQ.15R1.B1"]
    rms = dict(zip(ensemble.magnets.names, errors.std(axis=1), strict=True))
    assert rms["MQ.15R1.B1"] == pytest.approx(np.hypot(19e-4, added), rel=0.02) and abs(added) > 1e-3
    assert (rms["MQ.9R1.B1"], rms["MQT.15R1.B1"]) == pytest.approx((19e-4, 15e-4), rel=0.02)


def test_a_fixed_effect_is_the_same_in_every_machine(rings):
    ensemble = Ensemble(rings, ErrorModel(effects=[Effect(kind="b2", pattern="MB", rms=1e-5, fixed=True)]))
    dipoles = [
        ensemble.draw(np.random.default_rng(seed), 3)[len(ensemble.magnets.names) :] for seed in (1, 2)
    ]
    assert np.ptp(np.hstack(dipoles), axis=1).max() == 0
    assert dipoles[0].std() == pytest.approx(1e-5, rel=0.2)


def test_noise_follows_beta_and_a_centred_chi_square(rings):
    features = Ensemble(rings, ErrorModel(measured=Measured(reference_beta=171))).features
    noise = draw_noise(features, np.random.default_rng(0), 4000) * features["NOISE"].to_numpy()
    phases = features[(features["KIND"] == "phase_y") & (features["BEAM"] == 0)]
    beta = rings[0].elements.set_index("NAME")["BETY"][phases["NAME"]].to_numpy()
    assert noise[:, phases.index].std(axis=0) == pytest.approx(1e-3 * np.sqrt(171 / beta), rel=0.06)
    dispersion = noise[:, features["KIND"] == "dispersion"]
    assert np.quantile(dispersion, [0, 0.5, 0.95]) == pytest.approx([-4e-3, -0.643e-3, 5.488e-3], abs=6e-5)
    betas = features[features["KIND"] == "beta_x"]
    assert betas["NAME"].str.startswith("BPMSW").all() and len(betas) == 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[effects]]\nkind = "b2"\npattern = "MQ"\nrms = 1e-4', "no dipole that matches"),
        ('[[families]]\nname = "X"\npattern = "NONE"\nrms = 1e-4', "no powered quadrupole matches"),
        ('[[families]]\nname = "X"\npattern = "("\nrms = 1e-4', "not a regular expression"),
        ('[[families]]\nname = "X"\npattern = "MQ"\nrms = 19', "rms: Input should be less"),
        ('[[effects]]\nkind = "roll"\npattern = "MQ"\nrms = 1e-4\nfold = true', "can be folded"),
        ('[measured]\nbeta_bpms = "NONE"', "no BPM matches"),
        ("rematching = false", "rematching: Extra inputs"),
    ],
)
def test_a_bad_error_model_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "errors.toml").write_text(text)
    with pytest.raises(InputError, match=rf"errors\.toml: .*{cause}"):
        prepare_dataset(["collider"], tmp_path / "errors.toml", 1, 0, "fast", tmp_path / "out")
