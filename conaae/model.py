"""The model class: a thin scvi-tools front on the stages."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import scvi
import torch
from anndata import AnnData
from mudata import MuData
from scvi.model.base import BaseModelClass

from conaae import limits, scvi_hooks, training
from conaae.core.messages import logger
from conaae.core.seeds import seeded
from conaae.infer import associations, matching, query
from conaae.infer.annotation import LABELS, LATENT, Annotation, annotate
from conaae.infer.encoding import Trained
from conaae.infer.translation import Request, Translation
from conaae.prepare import TrainingSet
from conaae.read.columns import ColumnKey
from conaae.read.files import read_mudata
from conaae.read.options import EXAMPLE_CALL, Options, require_mudata
from conaae.read.setup import Setup, restored_links
from conaae.read.ties import LinksArgument
from conaae.train.config import changed, configure
from conaae.train.networks import Autoencoders
from conaae.write.files import write_mudata
from conaae.write.results import write_results
from conaae.write.saved import Saved
from conaae.write.translation import write_translation

MODEL_FILE, DATA_FILE = "model.pt", "mdata.h5mu"


class ConAAE(BaseModelClass):
    """Contrastive, cycle-consistent, adversarial coupled autoencoders for any mix of paired and unpaired modalities.

    Parameters
    ----------
    mdata
        A MuData that has been through :meth:`setup_mudata`.
    n_latent
        The size of the embedding: 32 by default, or the preset's own. 2 gives a picture directly.
    preset
        ``"default"``, or a published method: ``"conaae"`` or ``"coupled"``.
    weights
        Weights that replace the preset's, by term: ``reconstruction``, ``cross_prediction``, ``alignment``,
        ``contrast``, ``adversarial``, ``cycle``, ``triplet``, ``classifier``, ``mmd``, ``distance``, ``neighbour``
        and ``scale``. 0 turns a term off.
    input_noise
        The standard deviation of Gaussian noise on the encoders' input. The default sets it from the number of cells.
    margin
        The triplet term's margin.
    generator_steps
        k1: how many steps the encoders take in a row.
    discriminator_steps
        k2: how many steps the discriminators take in a row.
    skip
        Stages of the default to leave out, for ablations: ``"guided_scores"``, ``"coupling"``.

    Examples
    --------
    >>> ConAAE.setup_mudata(mdata, labels_key="cell_type")
    >>> model = ConAAE(mdata)
    >>> model.train()
    >>> model.write_to_mudata()
    """

    def __init__(
        self,
        mdata: MuData,
        n_latent: int | None = None,
        preset: Literal["default", "conaae", "coupled"] = "default",
        *,
        weights: Mapping[str, float] | None = None,
        input_noise: float | None = None,
        margin: float | None = None,
        generator_steps: int | None = None,
        discriminator_steps: int | None = None,
        skip: Sequence[str] = (),
    ) -> None:
        require_mudata(mdata)
        setup = scvi_hooks.registered_setup(type(self), mdata)
        turns = {"generator_steps": generator_steps, "discriminator_steps": discriminator_steps}
        self._config = configure(
            preset, weights, tuple(skip), n_latent=n_latent, input_noise=input_noise, margin=margin, **turns
        )
        training.check_preset(setup, self._config)
        super().__init__(mdata)
        with seeded(0, torch.device("cpu")):
            self.module = Autoencoders([], 0, self._config)  # its layers' sizes are known only after stages 2 and 3
        self._setup: Setup | None = setup
        self._summary, self._links = setup.summary(), setup.plain_links()
        self._trained: Trained | None = None
        self._training_set: TrainingSet | None = None
        self._history: dict[str, list[float]] = {}
        self._is_query = False

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        modalities: Sequence[str] | None = None,
        *,
        kinds: Mapping[str, str] | None = None,
        layers: Mapping[str, str | None] | None = None,
        use_rep: Mapping[str, str | None] | None = None,
        labels_key: ColumnKey = None,
        unlabeled_category: object = None,
        batch_key: ColumnKey = None,
        links: LinksArgument = "auto",
        paired: bool = True,
        measured: Mapping[str, pd.DataFrame] | None = None,
    ) -> None:
        """Check every value, and find what ties the modalities together.

        Parameters
        ----------
        mdata
            The data. Its matrices may be dense, sparse, backed or dask arrays, and are never changed.
        modalities
            Names in ``mdata.mod``; all by default.
        kinds
            Per modality: ``"rna"``, ``"atac"`` or ``"protein"`` for counts, ``"continuous"`` for other measurements,
            ``"embedding"`` for components. The usual names (rna, gex, atac, peaks, prot, adt, ...) need none.
        layers
            Per modality, the layer to read in place of ``.X``.
        use_rep
            Per modality, your own reduction in ``.obsm``, used in place of the model's.
        labels_key
            A column of labels, wherever it exists, or one per modality. A missing value is unlabelled.
        unlabeled_category
            A label that also means unlabelled.
        batch_key
            A column of batches, wherever it exists, or one per modality.
        links
            A DataFrame with a column of feature names per modality and an optional ``weight``, a list of them, or a
            CSV or TSV file. ``"auto"`` uses :func:`conaae.links.between`; ``None`` uses no links.
        paired
            Whether equal cell names mean one cell.
        measured
            Per protein modality, a DataFrame of batches by proteins that is False where a batch lacked the antibody.
            NaN through a whole batch means the same.

        Returns
        -------
        Nothing. As every scvi-tools model does, it sets ``mdata.uns["_scvi_uuid"]`` and ``["_scvi_manager_uuid"]``.
        """
        columns: dict[str, Any] = {
            "labels_key": labels_key,
            "unlabeled_category": unlabeled_category,
            "batch_key": batch_key,
        }
        options = Options.resolve(
            mdata, modalities, kinds=kinds, layers=layers, use_rep=use_rep, measured=measured, paired=paired, **columns
        )
        setup = Setup.read(mdata, options, links)
        scvi_hooks.register(cls, mdata, setup)
        logger.info(setup.summary())

    @classmethod
    def setup_anndata(cls, *args: object, **kwargs: object) -> NoReturn:
        """Not for this model: use :meth:`setup_mudata`."""
        raise TypeError(f"ConAAE takes a MuData with one AnnData per modality. Call `{EXAMPLE_CALL}`.")

    def train(
        self,
        max_epochs: int | None = None,
        *,
        accelerator: str = "auto",
        devices: int | list[int] | str = "auto",
        batch_size: int | None = None,
        lr: float | None = None,
        max_cells: int = 20_000,
        **trainer_kwargs: Any,
    ) -> None:
        """Fit the model. ``scvi.settings.seed`` seeds it, and a second call trains the networks further.

        After Ctrl-C or a non-finite loss, the model is left usable, with the weights of its last good epoch.

        Parameters
        ----------
        max_epochs
            Passes over the training cells. The default takes about 400 steps, or 60 epochs if that is fewer.
        accelerator
            As in scvi-tools: ``"auto"`` uses a GPU if there is one.
        devices
            As in scvi-tools. Several train under DDP; in a notebook, add ``strategy="ddp_notebook"``.
        batch_size
            Cells per minibatch.
        lr
            The learning rate.
        max_cells
            The most cells per modality to fit on. Larger data is subsampled, keeping pairs and rare types.
        **trainer_kwargs
            For :class:`scvi.train.Trainer`, such as ``callbacks``, ``early_stopping`` or ``enable_progress_bar``.
        """
        if self._is_query:
            logger.info("The query's batches are already fitted, and the reference stays as it is.")
            return
        mdata = self._data(None)
        if not isinstance(max_cells, int) or max_cells < 10 * limits.MIN_CELLS:
            raise ValueError(
                f"`max_cells` must be a whole number of {10 * limits.MIN_CELLS} or more, not {max_cells!r}."
            )
        config = changed(self._config, max_epochs=max_epochs, batch_size=batch_size, learning_rate=lr)
        hardware = scvi_hooks.pick_device(accelerator, devices)
        if self._setup is None:
            logger.info("A loaded model has no training state, so training starts afresh.")
            self._setup = Setup.read(mdata, self._model().options, restored_links(self._links))
            scvi_hooks.reregister(self, mdata, self._setup)
        data = self._training_set
        earlier = (data, self.module) if data is not None and data.device.type == hardware[2].type else None
        outcome = training.train(
            self._setup.refreshed(mdata),
            config if max_epochs is None else replace(config, max_steps=None),
            earlier,
            seed=(scvi.settings.seed or 0) + (len(self._history["train_loss"]) if earlier else 0),
            max_cells=max_cells,
            hardware=hardware,
            trainer_options=trainer_kwargs,
        )
        before = self._history if earlier else {}
        self._history = {key: before.get(key, []) + values for key, values in outcome.history.items()}
        self._training_set, self.trainer, self._summary = outcome.data, outcome.trainer, self._setup.summary()
        self._adopt(outcome.model)
        if outcome.stop is not None:
            raise outcome.stop

    def get_latent_representation(
        self, mdata: MuData | AnnData | None = None, modality: str | None = None
    ) -> np.ndarray:
        """Embed cells. Euclidean distance is the right one.

        Parameters
        ----------
        mdata
            The training data by default. New data may hold any of the modalities, with features in any order.
        modality
            One modality, or none to fuse each cell's modalities by how much each tells about it.

        Returns
        -------
        Rows as ``mdata[modality].obs_names``, or as ``mdata.obs_names``. A cell with no measurement is all zeros.
        """
        return self._annotate(mdata, modality, LATENT).latent

    def predict(
        self, mdata: MuData | AnnData | None = None, modality: str | None = None, soft: bool = False
    ) -> pd.Series | pd.DataFrame:
        """Transfer labels.

        Parameters
        ----------
        mdata
            The training data by default, or new data.
        modality
            One modality, or none to use all that each cell has.
        soft
            Whether to give calibrated probabilities. They assume that the cell is of a known type.

        Returns
        -------
        Labels as text, by cell name, with ``"unknown"`` where :meth:`get_novelty` is 1 or more; or cells by classes.
        """
        annotation = self._annotate(mdata, modality, LABELS)
        return annotation.probabilities if soft else annotation.labels

    def get_novelty(self, mdata: MuData | AnnData | None = None, modality: str | None = None) -> pd.Series:
        """Score how unlike any labelled cell each cell is.

        Parameters
        ----------
        mdata
            The training data by default, or new data.
        modality
            One modality, or none to use all that each cell has.

        Returns
        -------
        Scores by cell name. From 1 a cell is called unknown; 100 marks a cell that cannot be judged.
        """
        return self._annotate(mdata, modality, LABELS).novelty

    def translate(
        self,
        mdata: MuData | AnnData | None = None,
        *,
        source: str | Sequence[str],
        target: str,
        features: Sequence[str] | None = None,
        scale: Literal["normalized", "counts"] = "normalized",
        interval: float | None = None,
        groupby: str | None = None,
        output: str | Path | None = None,
        overwrite: bool = False,
    ) -> AnnData | None:
        """Predict one modality from others.

        Parameters
        ----------
        mdata
            The training data by default, or new data. It needs the sources only.
        source
            One modality or several. Several are averaged, for each feature, by their held-out precision.
        target
            The modality to predict.
        features
            The target's features to predict; all by default.
        scale
            ``"normalized"``: log1p of counts per 10,000 for RNA, log1p minus the cell's mean log1p for protein, the
            probability of being open for ATAC, and the input's units otherwise. ``"counts"`` uses the learned scale
            factor.
        interval
            The coverage of prediction intervals: 0.5, 0.8, 0.9, 0.95 or 0.99. It needs pairs in the training data.
        groupby
            An ``obs`` column: return each group's mean in place of each cell, with that column and ``n_cells``.
        output
            A path ending in ``.h5ad`` or ``.zarr``: stream the result there and return nothing.
        overwrite
            Whether ``output`` may exist.

        Returns
        -------
        Source cells by target features, NaN for a cell with no measurement.

        ``.var["correlation"]``, ``["rmse"]``, ``["mean_rmse"]``
            On held-out pairs and the normalised scale: the correlation, the error, and that of predicting the mean.
            NaN if training had no pairs of these modalities.
        ``.layers["lower"]``, ``["upper"]``
            The interval, if one was asked for.
        """
        sources = [source] if isinstance(source, str) else list(dict.fromkeys(source))
        data = self._model().wrap(self._data(mdata), sources[0] if len(sources) == 1 else None)
        translation = Translation(self._model(), data, Request(sources, target, features, scale, interval))
        if output is None:
            return translation.in_memory() if groupby is None else translation.means_by(groupby)
        if groupby is not None:
            raise ValueError("Give `groupby=` or `output=`, not both: group means are small, so save what is returned.")
        write_translation(translation, Path(output), overwrite)
        return None

    def match(
        self,
        mdata: MuData | None = None,
        *,
        source: str,
        target: str,
        k: int = 10,
        within: str | None = None,
        one_to_one: bool = False,
    ) -> sp.csr_matrix:
        """Find each source cell's probable partners among the target's cells. Cell names play no part.

        Parameters
        ----------
        mdata
            The training data by default, or new data with both modalities.
        source
            The modality of the rows.
        target
            The modality of the columns.
        k
            How many candidates each cell gets.
        within
            An ``obs`` column, such as the batch, whose value partners must share.
        one_to_one
            Whether to give each cell at most one partner, from its candidates, at nearly the least total distance.

        Returns
        -------
        Source cells by target cells. A row holds probabilities that sum to 1, given that the partner is among the
        ``k``; with ``one_to_one``, a single 1 or nothing.
        """
        return matching.match(
            self._model(), self._model().wrap(self._data(mdata), None), source, target, k, within, one_to_one
        )

    def get_feature_associations(
        self, source: str, target: str, features: Sequence[str] | None = None, *, n_top: int = 20
    ) -> pd.DataFrame:
        """List the source features that most drive each predicted feature. They are associations, not causes.

        Parameters
        ----------
        source
            The modality that predicts.
        target
            The modality that is predicted.
        features
            The target's features; all by default.
        n_top
            How many source features to list for each.

        Returns
        -------
        Columns ``target_feature``, ``source_feature``, ``rank`` and ``effect``: the mean change in the prediction for
        one standard deviation of the source feature.
        """
        return associations.feature_associations(self._model(), source, target, features, n_top)

    def diagnose(self) -> pd.DataFrame:
        """Tell whether each alignment can be trusted. It needs no ground truth.

        Returns
        -------
        A row for every two modalities, with ``label`` ``"(all)"``, then a row per label.

        ``supported``
            The verdict.
        ``evidence``, ``p_value``
            What ties the two, and the chance that shuffled pairs, labels or links would agree as well.
        ``n_cells``, ``matched``
            The training cells, and the share of them that have a counterpart on the other side.
        ``n_held_out``, ``held_out_score``
            Cells kept from training, and the share of strangers that lie farther from them than their partner, or
            than cells of their label. 0.5 is chance; NaN with links alone.
        """
        return pd.DataFrame(self._model().fitted.diagnosis)

    def write_to_mudata(self, mdata: MuData | None = None) -> None:
        """Write all results. No other call does.

        Parameters
        ----------
        mdata
            The training data by default, or new data.

        Returns
        -------
        Nothing. It sets:

        ``mdata.obsm["X_conaae"]``, ``mdata[m].obsm["X_conaae"]``
            The fused and each modality's own embedding, float32.
        ``.obs["conaae_label"]``, ``["conaae_confidence"]``, ``["conaae_novelty"]``
            In ``mdata`` and each modality, if there were labels: categorical, float32, float32. If ``labels_key`` is
            itself ``conaae_label``, it is kept, and the result goes to ``conaae_label_predicted``.
        ``mdata[target].layers["conaae_from_<source>"]``
            Translations of the cells that both modalities hold, and NaN in other rows, float32.
        ``mdata[source].obsm["conaae_<target>"]``
            The translation as a DataFrame, where the source has cells that the target lacks.
        ``mdata.uns["conaae"]``
            The version and the parameters.

        A translation above 500 MB, or a table of more than 2,000 features, is skipped with a line that says how to
        get it.
        """
        write_results(self._model(), self._model().wrap(self._data(mdata), None))

    def save(
        self,
        dir_path: str | Path,
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
        save_kwargs: dict[str, Any] | None = None,
        **anndata_write_kwargs: Any,
    ) -> None:
        """Save the trained model, atomically, as tensors and plain values.

        Parameters
        ----------
        dir_path
            The folder.
        prefix
            Put before the file names ``model.pt`` and ``mdata.h5mu``.
        overwrite
            Whether the folder may exist.
        save_anndata
            Whether to save the data too.
        save_kwargs
            For :func:`torch.save`.
        **anndata_write_kwargs
            For writing the data, such as ``compression``.
        """
        model, folder = self._model(), Path(dir_path)
        if folder.exists() and not overwrite:
            raise ValueError(f"{folder} already exists. Choose another folder, or pass `overwrite=True`.")
        mdata = self._data(None) if save_anndata else None
        state = (
            dict(model.network.state_dict()),
            self._history,
            scvi_hooks.plain_registry(self),
            self._summary,
            self._links,
        )
        folder.mkdir(parents=True, exist_ok=True)
        if mdata is not None:
            write_mudata(mdata, folder / f"{prefix or ''}{DATA_FILE}", **anndata_write_kwargs)
        saved = Saved(model.options, self._config, model.fitted, *state, has_data=save_anndata)
        saved.write(folder / f"{prefix or ''}{MODEL_FILE}", **(save_kwargs or {}))

    @classmethod
    def load(
        cls,
        dir_path: str | Path,
        adata: MuData | None = None,
        accelerator: str = "auto",
        device: int | str = "auto",
        prefix: str | None = None,
    ) -> Self:
        """Open a saved model. It runs no code from the file, and needs no training data.

        Parameters
        ----------
        dir_path
            The folder given to :meth:`save`.
        adata
            The data that calls use by default. Without it, the saved data is used if there is any.
        accelerator
            As in scvi-tools.
        device
            As in scvi-tools.
        prefix
            As given to :meth:`save`.
        """
        place = scvi_hooks.pick_device(
            accelerator, [device] if isinstance(device, int) and accelerator != "cpu" else device
        )[2]
        saved = Saved.read(Path(dir_path) / f"{prefix or ''}{MODEL_FILE}", place)
        model = cls.__new__(cls)
        BaseModelClass.__init__(model, registry=saved.registry)
        model._config, model._history, model._summary, model._links = (
            saved.config,
            saved.history,
            saved.summary,
            saved.links,
        )
        model._setup, model._training_set, model._is_query = None, None, False
        model._adopt(Trained(saved.options, saved.config, saved.network(place), saved.fitted))
        if adata is None and saved.has_data:
            adata = read_mudata(Path(dir_path) / f"{prefix or ''}{DATA_FILE}")
        if adata is not None:
            model.adata = adata
        return model

    @classmethod
    def prepare_query_mudata(
        cls, mdata: MuData, reference_model: ConAAE | str | Path, return_reference_var_names: bool = False
    ) -> dict[str, pd.Index] | None:
        """Check a query against a reference. Features are matched by name on reading, so none is padded or moved.

        Parameters
        ----------
        mdata
            The query.
        reference_model
            A trained model, or the folder of a saved one.
        return_reference_var_names
            Whether only to return the reference's features.

        Returns
        -------
        The features per modality, if asked for. Otherwise nothing; a modality that lacks the reference's batch column
        (``conaae_batch`` if it had none) gets it in ``.obs``, with the value ``"query"``.
        """
        reference = (
            reference_model if isinstance(reference_model, ConAAE) else cls.load(reference_model, accelerator="cpu")
        )
        if return_reference_var_names:
            return {name: pd.Index(features) for name, features in reference.get_var_names().items()}
        query.name_batches(reference._model(), reference._model().wrap(mdata, None))
        return None

    @classmethod
    def load_query_data(
        cls,
        adata: MuData,
        reference_model: ConAAE | str | Path,
        accelerator: str = "auto",
        device: int | str = "auto",
    ) -> ConAAE:
        """Fit a query's new batches onto a reference, whose own results stay exactly as they were.

        Parameters
        ----------
        adata
            The query. It goes through :meth:`prepare_query_mudata` first.
        reference_model
            A trained model, which is not changed, or the folder of a saved one.
        accelerator
            For loading a saved model.
        device
            For loading a saved model.

        Returns
        -------
        A model for the query, ready to use. Calling its :meth:`train` does nothing.
        """
        is_model = isinstance(reference_model, ConAAE)
        model = copy.copy(reference_model) if is_model else cls.load(reference_model, None, accelerator, device)  # type: ignore[arg-type]
        assert isinstance(model, ConAAE)
        reference = replace(model._model(), network=copy.deepcopy(model.module))
        model._adopt(query.with_query_batches(reference, reference.wrap(adata, None)))
        model._is_query, model._training_set = True, None
        scvi_hooks.attach(model, adata)
        return model

    @staticmethod
    def load_registry(dir_path: str | Path, prefix: str | None = None) -> dict[str, Any]:
        """The registry of a saved model, read as safely as :meth:`load` reads it."""
        return Saved.read(Path(dir_path) / f"{prefix or ''}{MODEL_FILE}", torch.device("cpu")).registry

    @staticmethod
    def view_setup_args(dir_path: str | Path, prefix: str | None = None) -> None:
        """Print the setup arguments of a saved model."""
        scvi_hooks.show_registry(ConAAE.load_registry(dir_path, prefix))

    @classmethod
    def convert_legacy_save(cls, *args: object, **kwargs: object) -> NoReturn:
        """Not for this model, which has no pickled format."""
        raise TypeError("ConAAE has no legacy format: `ConAAE.load` opens every saved model.")

    def view_anndata_setup(self, adata: MuData | None = None, hide_state_registries: bool = False) -> None:
        """Print how the training data was set up. New data is read the same way, so the arguments change nothing."""
        scvi_hooks.show_registry(self.registry_)

    def get_var_names(self, legacy_mudata_format: bool = False) -> dict[str, list[str]]:
        """The features of each modality."""
        if self._trained is None and self._setup is not None:
            return {name: list(own.features) for name, own in self._setup.measured.items()}
        return {name: list(own.features) for name, own in self._model().fitted.modalities.items()}

    def to_device(self, device: str | int | torch.device) -> None:
        """Move the networks, projections and heads to a device, such as ``"cpu"`` or ``"cuda:0"``."""
        super().to_device(device)
        if self._trained is not None:
            self._trained = replace(self._trained, fitted=self._trained.fitted.to(torch.device(device)))

    @property
    def adata(self) -> MuData | None:
        """The data that calls use by default."""
        return super().adata

    @adata.setter
    def adata(self, mdata: MuData) -> None:
        model = self._model()
        for name in model.held_by(model.wrap(mdata, None)):
            model.open(mdata, name)
        self._setup = self._training_set = None
        scvi_hooks.attach(self, mdata)

    @property
    def validation_cells(self) -> dict[str, pd.Index]:
        """Per modality, the cells that were kept from the networks. A loaded model does not know them."""
        modalities = {} if self._training_set is None else self._training_set.modalities
        return {name: own.side.sample.names[own.cells.held_out.cpu().numpy()] for name, own in modalities.items()}

    @property
    def history(self) -> dict[str, pd.DataFrame] | None:
        """By epoch: ``train_loss``, ``validation_error``, and ``<term>_loss`` for every term, before its weight."""
        return {key: pd.DataFrame({key: values}).rename_axis("epoch") for key, values in self._history.items()} or None

    def __repr__(self) -> str:
        state = f"trained, on {self.device}" if self.is_trained else "not trained"
        lines = [f"ConAAE (preset {self._config.preset!r}, {self._config.n_latent} dimensions; {state})"]
        return "\n  ".join(lines + self._summary.splitlines())

    def _adopt(self, trained: Trained) -> None:
        self._trained, self.module, self.is_trained_, self.history_ = trained, trained.network, True, self.history

    def _model(self) -> Trained:
        if self._trained is None:
            raise RuntimeError("The model is not trained yet. Call `model.train()` first.")
        return self._trained

    def _data(self, mdata: MuData | AnnData | None) -> MuData | AnnData:
        if mdata is None and self.adata is None:
            raise ValueError(
                "This model was loaded without data. Pass a MuData to this call, or to `load` as `adata=`."
            )
        return self.adata if mdata is None else mdata

    def _annotate(self, mdata: MuData | AnnData | None, modality: str | None, wanted: str) -> Annotation:
        return annotate(self._model(), self._model().wrap(self._data(mdata), modality), modality, [wanted])
