"""What the `conaae` command does."""

import argparse
import logging
from pathlib import Path

import scvi

from conaae import keys, workflow
from conaae.core.messages import logger
from conaae.datasets import simulate
from conaae.read.files import OpenFiles
from conaae.write.atomic import atomic
from conaae.write.files import write_mudata, write_streamed


def integrate(args: argparse.Namespace) -> None:
    """Train on files, and write them again with the results."""
    _start(args.quiet, args.seed)
    links = args.links or ["auto"]
    options = {
        "kinds": _by_modality(args.kind, "--kind"),
        "layers": _by_modality(args.layer, "--layer"),
        "use_rep": _by_modality(args.use_rep, "--use-rep"),
        "labels_key": _column(args.labels_key, "--labels-key"),
        "batch_key": _column(args.batch_key, "--batch-key"),
        "links": "auto" if links == ["auto"] else None if links == ["none"] else [Path(path) for path in links],
        "paired": not args.unpaired,
    } | {key: getattr(args, key) for key in ("unlabeled_category", "preset", "n_latent", "max_epochs", "accelerator")}
    with OpenFiles() as files:
        mdata = files.mudata(args.sources) if isinstance(args.sources, Path) else files.modalities(args.sources)
        model = workflow.integrate(mdata, args.modalities, **options)
        if args.save_model:
            model.save(args.save_model, overwrite=args.overwrite)
        if args.report:
            from conaae.report import write_report

            write_report(model, mdata, args.report)
        write_streamed(mdata, files.groups, args.output)
    logger.info(f"Wrote {', '.join(str(path) for path in (args.output, args.report, args.save_model) if path)}.")


def demo(args: argparse.Namespace) -> None:
    """Transfer labels from simulated RNA to unpaired ATAC cells, which include a type that the RNA lacks."""
    import matplotlib.pyplot as plt
    from mudata import MuData

    from conaae import pl
    from conaae.read.files import quiet_mudata

    _start(args.quiet, 0)
    cells = simulate(3000, n_types=6, overlap=0)
    rna, atac = cells["rna"], cells["atac"]
    with quiet_mudata():
        mdata = MuData({"rna": rna[rna.obs["cell_type"] != "type 5"].copy(), "atac": atac})
    workflow.integrate(mdata, labels_key={"rna": "cell_type"})
    truth, guess = (atac.obs[key].astype(str) for key in ("cell_type", keys.LABEL))
    is_new = truth == "type 5"
    logger.info(f"ATAC cells of the types that RNA has: {(guess == truth)[~is_new].mean():.1%} got the right label.")
    logger.info(
        f"ATAC cells of the type that it lacks: {(guess[is_new] == keys.UNKNOWN).mean():.1%} were called unknown."
    )
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    pl.embedding(mdata, ["modality", keys.LABEL], method="tsne", max_cells=2000, ax=axes, show=False)
    args.folder.mkdir(parents=True, exist_ok=True)
    write_mudata(mdata, args.folder / "result.h5mu")
    with atomic(args.folder / "embedding.png") as draft:
        figure.savefig(draft, dpi=110)
    plt.close(figure)
    logger.info(f"Wrote {args.folder / 'result.h5mu'} and {args.folder / 'embedding.png'}.")


def _start(quiet: bool, seed: int) -> None:
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logging.getLogger("lightning.fabric.utilities.seed").setLevel(logging.WARNING)
    scvi.settings.seed = seed


def _by_modality(values: list[str], option: str) -> dict[str, str]:
    pairs = {name: value for name, _, value in (text.partition("=") for text in values) if value}
    if len(pairs) < len(values):
        raise ValueError(f"{option} takes MODALITY=VALUE, once per modality, but got {' and '.join(values)}.")
    return pairs


def _column(values: list[str], option: str) -> str | dict[str, str] | None:
    return values[0] if len(values) == 1 and "=" not in values[0] else _by_modality(values, option) or None
