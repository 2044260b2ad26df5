"""SimGAN (section 5): a refiner learns to make simulated spectra that a discriminator takes for real."""

from functools import cache

import numpy as np

from betatron.networks.training import initialise, keras, tf
from betatron.papers.tune_networks import architectures, second_order
from betatron.papers.tune_networks.datasets import Labelled
from betatron.papers.tune_networks.options import RefiningOptions
from betatron.papers.tune_networks.simgan.refiners import (
    MAX_SHIFT,
    MOST_LOST,
    SCREENED_SPECTRA,
    Refinement,
    probe_spectra,
    screen,
)
from betatron.progress import OnProgress
from betatron.tune.learning.windows import BINS, normalise

BATCH = 16
STEPS_A_CALL = 50
LEARNING_RATES = (2e-4, 1e-3)  # refiner, discriminator
REAL, REFINED = 0, 1
LOG_LAMBDA = (-4.0, -3.5)
# With the paper's λ from the first step, a young refiner loses the peak and regrows it elsewhere. So it first
# learns to copy its input, and λ then falls from this value over most of the steps.
COPYING_STEPS, FIRST_LAMBDA, FALLING_SHARE = 100, 1e-2, 0.6

Weights = list[np.ndarray]


def regularisation(change: tf.Tensor, eta: float | tf.Tensor) -> tf.Tensor:
    """Equation 6, averaged over the batch: Σ [max(Δ, 0) + η · max(−Δ, 0)], summed over the bins.

    Δ is `change`, the refined spectrum less the simulated one. η is the cost of lowering a bin, relative to
    that of raising it.
    """
    return tf.reduce_mean(tf.reduce_sum(tf.nn.relu(change) + eta * tf.nn.relu(-change), axis=1))


def surprise(logits: tf.Tensor, label: int) -> tf.Tensor:
    """The cross-entropy −⟨ln p⟩, where p is the discriminator's probability for `label`.

    These are the terms of Equations 4 and 5.
    """
    return -tf.reduce_mean(tf.nn.log_softmax(logits)[..., label])


def symmetrised(weight: tf.Tensor) -> tf.Tensor:
    """The nearest weight that is unchanged when its taps and channels are all reversed.

    A refiner made of these treats a mirrored spectrum as the mirror image, so it can't learn to push the peak
    to one side. Nothing in Equations 3 to 6 stops that: the real peaks lie anywhere in their windows.
    """
    return (weight + tf.reverse(weight, list(range(len(weight.shape))))) / 2


def lambda_schedule(steps: int, final: float) -> tuple[np.ndarray, np.ndarray]:
    """For each step from random weights: λ, and whether the discriminator's verdict counts yet."""
    falling = np.clip(1 - np.arange(-COPYING_STEPS, steps) / (FALLING_SHARE * steps), 0, 1)
    return final * (FIRST_LAMBDA / final) ** falling, np.arange(-COPYING_STEPS, steps) >= 0


class SimGan:
    """A refiner and its discriminator. Tracing takes seconds, so `shared_simgan` keeps one to be reloaded."""

    def __init__(self) -> None:
        self.refiner, self.discriminator = self.models = (
            architectures.refiner(),
            architectures.discriminator(),
        )
        self.optimizers = [keras.optimizers.Adam(rate, 0.5, 0.99) for rate in LEARNING_RATES]
        for model, optimizer in zip(self.models, self.optimizers, strict=True):
            optimizer.build(model.trainable_variables)
        self._unused_state = [[value.numpy() for value in each.variables] for each in self.optimizers]
        batches, steps = tf.TensorSpec((None, BATCH, BINS)), tf.TensorSpec((None,))
        self._run = tf.function(
            self._steps, [batches, batches, steps, steps, tf.TensorSpec(()), tf.TensorSpec((), tf.bool)]
        )
        self._refine = tf.function(lambda windows: self.refiner(windows), [tf.TensorSpec((None, BINS))])

    @property
    def weights(self) -> Weights:
        return [array for model in self.models for array in model.get_weights()]

    def restart(self, start: Weights | np.random.Generator, symmetric: bool) -> None:
        """Forget everything: take these weights, or random ones."""
        if isinstance(start, list):
            split = len(self.refiner.weights)
            self.refiner.set_weights(start[:split])
            self.discriminator.set_weights(start[split:])
        else:
            for model in self.models:
                initialise(model, start)
            for weight in self.refiner.weights if symmetric else ():
                weight.assign(2**0.5 * symmetrised(weight))  # Averaging two draws halved the variance.
        for optimizer, state in zip(self.optimizers, self._unused_state, strict=True):
            optimizer.set_weights(state)

    def train(
        self,
        real: np.ndarray,
        schedule: tuple[np.ndarray, np.ndarray],
        options: RefiningOptions,
        rng: np.random.Generator,
        progress: OnProgress,
        guarded: bool,
    ) -> np.ndarray:
        """A step for each entry of the schedule. Returns the losses of Equations 5, 6 and 4, a row a call.

        If `guarded`, a refiner that begins to lose or move the peak goes back to its last sound weights.
        """
        total, losses, sound = len(schedule[0]), [], None
        for first in range(0, total, STEPS_A_CALL):
            lambdas, adversarial = (
                part[first : first + STEPS_A_CALL].astype(np.float32) for part in schedule
            )
            shape = (len(lambdas), BATCH)
            simulated = second_order.simulate(shape[0] * BATCH, rng, harmonics=options.adds_harmonics).levels
            chosen = real[rng.integers(0, len(real), shape)].astype(np.float32)
            mean = self._run(
                simulated.reshape(*shape, BINS), chosen, lambdas, adversarial, options.eta, options.symmetric
            )
            losses.append([first + len(lambdas), *mean.numpy()])
            if guarded:
                shift, lost = screen(self.draw(SCREENED_SPECTRA // 2, options, rng))
                if lost <= MOST_LOST / 3 and abs(shift) <= MAX_SHIFT / 2:
                    sound = self.refiner.get_weights()
                elif sound:
                    self.refiner.set_weights(sound)
            progress(
                losses[-1][0] / total, f"SimGAN losses: refiner {mean[0]:.2f}, discriminator {mean[2]:.2f}"
            )
        return np.array(losses)

    def draw(self, count: int, options: RefiningOptions, rng: np.random.Generator) -> Labelled:
        """Fresh simulated spectra, refined."""
        simulated = second_order.simulate(count, rng, harmonics=options.adds_harmonics)
        return Labelled(self.refine(simulated.levels), simulated.peaks)

    def refine(self, windows: np.ndarray) -> np.ndarray:
        blocks = (self._refine(windows[first : first + 64]).numpy() for first in range(0, len(windows), 64))
        return normalise(np.concatenate(list(blocks)))

    def _steps(
        self,
        simulated: tf.Tensor,
        real: tf.Tensor,
        lambdas: tf.Tensor,
        adversarial: tf.Tensor,
        eta: tf.Tensor,
        symmetric: tf.Tensor,
    ) -> tf.Tensor:
        total = tf.zeros(3)
        for step in tf.range(tf.shape(simulated)[0]):
            # Both networks learn from one pass of the refiner, which is most of the cost.
            with tf.GradientTape(persistent=True) as tape:
                refined = self.refiner(simulated[step])
                verdict = self.discriminator(refined)
                realism, departure = surprise(verdict, REAL), regularisation(refined - simulated[step], eta)
                losses = (
                    adversarial[step] * realism + lambdas[step] * departure,
                    surprise(verdict, REFINED) + surprise(self.discriminator(real[step]), REAL),
                )
            gradients = [
                tape.gradient(loss, model.trainable_variables)
                for loss, model in zip(losses, self.models, strict=True)
            ]
            gradients[0] = [tf.where(symmetric, symmetrised(each), each) for each in gradients[0]]
            for optimizer, gradient in zip(self.optimizers, gradients, strict=True):
                optimizer.apply(gradient)
            total += tf.stack([realism, departure, losses[1]])
        return total / tf.cast(tf.shape(simulated)[0], tf.float32)


@cache
def shared_simgan() -> SimGan:
    return SimGan()


def train_start(
    real: np.ndarray, options: RefiningOptions, seed: int, progress: OnProgress = lambda *_: None
) -> tuple[Weights, np.ndarray]:
    """Train a SimGAN from random weights. Returns the weights and the losses."""
    simgan, rng = shared_simgan(), np.random.default_rng(seed)
    simgan.restart(rng, options.symmetric)
    schedule = lambda_schedule(options.start_steps, 10 ** rng.uniform(*LOG_LAMBDA))
    losses = simgan.train(real, schedule, options, rng, progress, guarded=True)
    return simgan.weights, losses


def train_refiner(
    real: np.ndarray,
    start: Weights | None,
    options: RefiningOptions,
    seed: int,
    progress: OnProgress = lambda *_: None,
) -> tuple[Refinement, Labelled]:
    """Train one refiner with its own λ, from `start` or from random weights, and refine its share."""
    simgan, rng = shared_simgan(), np.random.default_rng(seed)
    final = 10 ** rng.uniform(*LOG_LAMBDA)
    simgan.restart(start or rng, options.symmetric)
    if start:
        schedule = np.full(options.steps, final), np.ones(options.steps)
    else:
        schedule = lambda_schedule(options.start_steps + options.steps, final)
    losses = simgan.train(real, schedule, options, rng, progress, guarded=not start)
    share = -(-options.samples // options.refiners)
    refined = simgan.draw(max(share, SCREENED_SPECTRA), options, rng)
    probes = simgan.refine(probe_spectra(options))
    return Refinement(final, losses, *screen(refined[:10_000]), probes), refined[:share]
