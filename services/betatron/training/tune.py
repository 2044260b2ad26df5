from pathlib import Path

from betatron.jobs.kind import WORK, Step
from betatron.jobs.kinds.tune_paper import NetworkParams, RefinedParams
from betatron.papers.tune_networks.simgan.files import RefiningFiles
from betatron.papers.tune_networks.simgan.refiners import describe_ensemble, start_of
from betatron.papers.tune_networks.simgan.report import refiner_sections
from betatron.papers.tune_networks.simgan.training import train_refiner, train_start
from betatron.papers.tune_networks.train import train_network


def network(params: NetworkParams, step: Step) -> None:
    recording = Path(params.recording) if params.recording else None
    trained = train_network(Path(params.dataset), params, recording, step.progress)
    trained.model.save(step.out)
    trained.report().write(step.out)


def start(params: RefinedParams, step: Step) -> None:
    files = RefiningFiles(step.out, step.earlier, WORK)
    files.save_start(step.index, *train_start(files.real(), params, step.seed, step.progress))


def refiner(params: RefinedParams, step: Step) -> None:
    files = RefiningFiles(step.out, step.earlier, WORK)
    weights = files.start(start_of(step.index, params))[0] if params.shared_starts else None
    files.save_refiner(step.index, *train_refiner(files.real(), weights, params, step.seed, step.progress))


def refined_network(params: RefinedParams, step: Step) -> None:
    files, folder = RefiningFiles(step.out, step.earlier, WORK), params.dataset_folder
    dataset = step.earlier(f"{folder}/") / folder
    trained = train_network(dataset, params, Path(params.recording[0]), step.progress)
    refinements, manifest = files.refinements(params.refiners), trained.model.manifest
    manifest.ensemble = ensemble = describe_ensemble(refinements, params)
    manifest.label = params.title or "ML-Refined"
    manifest.lineage = files.sources()
    trained.model.save(step.out)
    starts = [files.start(number)[1] for number in range(params.shared_starts)]
    trained.report(refiner_sections(refinements, starts, files.real(), ensemble, params)).write(step.out)
