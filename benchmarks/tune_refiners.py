"""How fast refiners are trained: against a plain Keras loop, and on two workers against one.

python -m benchmarks.tune_refiners. That shared starts cost no quality is shown by benchmarks.tune_paper.
"""

import time
from datetime import datetime
from pathlib import Path

import numpy as np

import betatron
from benchmarks.tune_fan_out import training_stack
from betatron.networks.training import initialise, keras
from betatron.papers.tune_networks import architectures, second_order
from betatron.papers.tune_networks.options import RefiningOptions
from betatron.papers.tune_networks.recordings import unlabelled_windows
from betatron.papers.tune_networks.simgan import training as simgan

DEFAULTS = RefiningOptions()
TIMED_STEPS = 150
TIMED_REFINERS = 8
SCALING_REFINERS = 24


def plain_keras_seconds(real: np.ndarray) -> float:
    """CPU time of one refiner as it is usually written: new models, and `train_on_batch` for each.

    It has the same networks, batches and number of steps. Steps cost alike, so only some are timed.
    """
    started, rng, batch = time.process_time(), np.random.default_rng(0), simgan.BATCH
    refiner, discriminator = architectures.refiner(), architectures.discriminator()
    for model in (refiner, discriminator):
        initialise(model, rng)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    discriminator.compile(keras.optimizers.Adam(1e-3, 0.5), cross_entropy)
    discriminator.trainable = False
    both = keras.Model(refiner.input, [discriminator(refiner.output), refiner.output])
    losses = [cross_entropy, lambda simulated, refined: simgan.regularisation(refined - simulated, 5.0)]
    both.compile(keras.optimizers.Adam(2e-4, 0.5), losses, loss_weights=[1, 10**-3.8])
    labels = np.repeat([simgan.REAL, simgan.REFINED], batch)[:, None].repeat(9, axis=1)

    def step() -> None:
        simulated = second_order.simulate(batch, rng, harmonics=DEFAULTS.harmonics).levels
        discriminator.trainable = False
        both.train_on_batch(simulated, [labels[:batch], simulated])
        mixed = np.concatenate([real[rng.integers(0, len(real), batch)], refiner.predict_on_batch(simulated)])
        discriminator.trainable = True
        discriminator.train_on_batch(mixed, labels)

    step()
    traced = time.process_time()
    for _ in range(TIMED_STEPS):
        step()
    each = (time.process_time() - traced) / TIMED_STEPS
    return traced - started + each * (DEFAULTS.start_steps + DEFAULTS.steps)


def our_seconds(real: np.ndarray) -> tuple[float, float]:
    """CPU time for each refiner of the default job: with shared starts, and with independent ones."""
    short = DEFAULTS.model_copy(update={"start_steps": TIMED_STEPS - simgan.COPYING_STEPS})
    started = time.process_time()
    simgan.train_refiner(real, simgan.shared_simgan().weights, short.model_copy(update={"steps": 1}), 0)
    traced = time.process_time()
    weights = simgan.train_start(real, short, 0)[0]
    begun = time.process_time()
    for seed in range(TIMED_REFINERS):
        simgan.train_refiner(real, weights, DEFAULTS, seed)
    each = (time.process_time() - begun) / TIMED_REFINERS
    start = (begun - traced) / TIMED_STEPS * (simgan.COPYING_STEPS + DEFAULTS.start_steps)
    return each + (traced - started + DEFAULTS.starts * start) / DEFAULTS.refiners, each + start


def refiners_a_minute(workers: int, recording: Path) -> float:
    """Through HTTP, counted from when every worker has traced its graph."""
    with training_stack(workers) as (client, _):
        count = SCALING_REFINERS * workers
        small = {"starts": workers, "start_steps": 1, "samples": 400 * count, "batches": 1}
        job = client.wait(client.submit("train.refined", recording=recording, refiners=count, **small).id)
        steps = [
            step for step in client.connection.items(f"jobs/{job.id}/steps") if step["stage"] == "refiners"
        ]
    began, ended = (
        [datetime.fromisoformat(step[name]).timestamp() for step in steps]
        for name in ("started_at", "finished_at")
    )
    return 60 * count / (max(ended) - min(began))


def main() -> None:
    fills = betatron.run("simulate.beam", frames=500, seed=4)
    recording = fills.folder / "fill0.npy"
    real = unlabelled_windows([recording], DEFAULTS, 5000, np.random.default_rng(0))[0]
    plain, (shared, independent) = plain_keras_seconds(real), our_seconds(real)
    print(f"CPU time for each of {DEFAULTS.refiners} refiners")
    print(f"  plain Keras loop   {plain:6.2f} s")
    print(f"  independent starts {independent:6.2f} s  {plain / independent:5.1f} times faster")
    print(f"  shared starts      {shared:6.2f} s  {plain / shared:5.1f} times faster   target: at least 5")
    one, two = (refiners_a_minute(workers, recording) for workers in (1, 2))
    print(f"Refiners a minute: {one:.0f} on one worker, {two:.0f} on two")
    print(f"  {two / one:.2f} times   target: at least 1.7")


if __name__ == "__main__":
    main()
