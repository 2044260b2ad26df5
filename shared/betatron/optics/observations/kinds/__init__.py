"""The kinds of reading, one in each file. A new one needs its file, and its place in `KINDS`."""

from betatron.optics.observations.kinds.alpha import Alpha
from betatron.optics.observations.kinds.beta import Beta
from betatron.optics.observations.kinds.coupling import DifferenceCoupling, SumCoupling
from betatron.optics.observations.kinds.dispersion import Dispersion, VerticalDispersion
from betatron.optics.observations.kinds.lines import Amplitude, CrossLineInPhase, CrossLineInQuadrature
from betatron.optics.observations.kinds.normalised_dispersion import NormalisedDispersion
from betatron.optics.observations.kinds.phase import Phase
from betatron.optics.observations.kinds.tune import Tune
from betatron.optics.observations.observable import Observable

KINDS: tuple[type[Observable], ...] = (
    Phase,
    Tune,
    Beta,
    Alpha,
    NormalisedDispersion,
    Dispersion,
    VerticalDispersion,
    DifferenceCoupling,
    SumCoupling,
    Amplitude,
    CrossLineInPhase,
    CrossLineInQuadrature,
)
