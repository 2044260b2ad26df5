"""A trained tune network, and its use on recordings. Nothing here needs TensorFlow."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from betatron.errors import InputError, reading
from betatron.files.fingerprint import Fingerprint
from betatron.files.names import short_name
from betatron.manifest import MANIFEST_FILE
from betatron.networks import Network
from betatron.tune.frames.spectra import Spectra
from betatron.tune.learning.manifests import NetworkManifest
from betatron.tune.learning.windows import BIN_WIDTH, BINS, operating_windows, to_bins

NETWORK_FILE = "network.npz"


@dataclass(frozen=True)
class TuneModel:
    """`origin` is the name of the folder that it was loaded from, and the start of its weights' SHA-256."""

    manifest: NetworkManifest
    network: Network
    origin: str = ""

    @property
    def name(self) -> str:
        """What results call it: the title that it was given, or else as "ML#1 (ramps, 3fa2)"."""
        is_distinct = self.manifest.settings.get("title") or not self.origin
        return self.manifest.label if is_distinct else f"{self.manifest.label} ({self.origin})"

    @staticmethod
    def load(folder: str | Path) -> "TuneModel":
        """Open what `betatron train network` or `train refined` wrote. The same files are parsed once."""
        stored = Fingerprint.of_folder(Path(folder), (MANIFEST_FILE, NETWORK_FILE))
        model = _parse(stored)
        return replace(model, origin=f"{short_name(folder)}, {dict(stored.hashes)[NETWORK_FILE][:4]}")

    def save(self, folder: Path) -> None:
        self.network.save(folder / NETWORK_FILE)
        self.manifest.write(folder)

    def peaks(self, windows: np.ndarray) -> np.ndarray:
        """The tune in each normalised window, in bins from its first."""
        return to_bins(self.network(windows)[:, 0].astype(float))

    def tunes(self, spectra: Spectra, window: tuple[float, float]) -> np.ndarray:
        """The tune of each frame, or NaN where the frame is empty or the answer lies outside `window`.

        `spectra` should reach 100 bins beyond `window` on each side, if the recording does.
        """
        windows, first_tunes = operating_windows(spectra, window, self.manifest.scale)
        tunes = first_tunes + BIN_WIDTH * self.peaks(windows)
        return np.where((tunes >= window[0]) & (tunes <= window[1]), tunes, np.nan)


@lru_cache(maxsize=32)
def _parse(stored: Fingerprint) -> TuneModel:
    folder = stored.path
    model = TuneModel(NetworkManifest.read(folder), Network.load(folder / NETWORK_FILE))
    with reading(folder / NETWORK_FILE, "a tune network"):
        if model.network(np.zeros((1, BINS))).shape != (1, 1):
            raise InputError(f"{folder}: the network doesn't give one tune for a spectrum")
    return model
