"""Resolves a model's engine, revision, window and GPUs, or refuses it, without loading its weights."""

import json
import logging
from functools import cache
from pathlib import Path
from typing import Any, Literal

from ...core.errors import UserError
from ...core.hashing import digest
from ...core.model import Model, ModelSpec
from ...engines.backend import Backend
from ...engines.registry import backend_of, check_spec, choose_engine
from ...plugins.loading import code_hash, import_named
from ...plugins.weights import weight_files
from ...selectors.vectors.prefixes import encoder_prefix
from ...storage.keys import versioned
from ...workers.work import Hardware

ModelKind = Literal["language", "encoder", "classifier"]
_WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
_HEAD_KEYS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_ENCODER_CONFIG = "config_sentence_transformers.json"


def resolve_model(spec: ModelSpec, kind: ModelKind, hardware: Hardware) -> Model:
    check_spec(spec)
    engine = choose_engine(spec, kind, hardware)
    backend = backend_of(engine)
    backend.check_settings(spec)
    if spec.prefix is not None and kind != "encoder":
        raise UserError(f"{spec.label}: `prefix` is for the encoder. Remove it from this model.")
    capabilities = backend.capabilities
    has_weights = capabilities.loads_weights
    tokenizer = spec.tokenizer or (spec.name if has_weights else None)
    if has_weights:
        revision, config = read_config(spec.name, spec.revision)
    else:
        revision = spec.revision
        config = _read_tokenizer_config(tokenizer)[1] if tokenizer else {}
    engine_key: dict[str, Any] = {}
    # A user's engine is versioned by the hash of its module, which holds its `version` too.
    if ":" in engine and has_weights:
        engine_key["code"] = code_hash(engine)
    elif ":" in engine:
        revision = digest(revision, code_hash(engine))
    elif kind == "language":
        engine_key.update(*versioned(backend.version))
    if ":" in engine:
        scratch = getattr(import_named(engine), "scratch_options", ())
        options = {key: value for key, value in spec.options.items() if key not in scratch}
        # A server knows its model by `name`, whatever this machine has under it.
        if files := weight_files(None if capabilities.served else spec.name, options):
            engine_key["files"] = digest(files)
    gpus = _gpus(spec, backend, hardware, _config_value(config, _HEAD_KEYS))
    if has_weights:
        _check_architecture(spec, kind, config)
    tokenizer_revision = revision if has_weights else None
    if spec.tokenizer:
        tokenizer_revision = _read_tokenizer_config(spec.tokenizer)[0]
    return Model(
        spec=spec,
        engine=engine,
        revision=revision,
        dtype="float32" if spec.dtype == "auto" and not gpus else spec.dtype,
        window=_window(spec, _config_value(config, _WINDOW_KEYS), has_weights),
        gpus=gpus,
        tokenizer=tokenizer,
        tokenizer_revision=tokenizer_revision,
        config=config,
        prefix=encoder_prefix(spec, _encoder_config(spec.name, revision)) if kind == "encoder" else None,
        capabilities=capabilities,
        engine_key=engine_key,
    )


def check_scores(model: Model) -> Model:
    """Returns the model, or refuses it if it cannot score labels."""
    backend_of(model.engine).check_scoring(model)
    return model


def read_config(
    name: str, revision: str | None = None, file_name: str = "config.json"
) -> tuple[str, dict[str, Any]]:
    """Returns a model's revision and the contents of its config.json."""
    folder = Path(name)
    if not folder.is_dir():
        path = _download_config(name, revision, file_name)
        return path.parent.name, json.loads(path.read_bytes())
    if not (folder / file_name).is_file():
        raise UserError(f"The folder {name} has no {file_name}. Name a folder made by save_pretrained.")
    # Hashing many gigabytes of weights at every start would cost more than it saves.
    files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
    return digest(files), json.loads((folder / file_name).read_bytes())


def _read_tokenizer_config(name: str) -> tuple[str, dict[str, Any]]:
    """As `read_config`. A tokenizer may also be saved by itself, with no model's config beside it."""
    try:
        return read_config(name)
    except UserError:
        return read_config(name, file_name="tokenizer_config.json")[0], {}


@cache
def _download_config(name: str, revision: str | None, file_name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(name, file_name, revision=revision))
    except errors.GatedRepoError:
        raise UserError(
            f"The model {name} is gated. Accept its terms at https://huggingface.co/{name} and set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise UserError(f"The model {name} has no revision '{revision}'. Correct `revision`.") from None
    except (OSError, ValueError, errors.EntryNotFoundError):
        raise UserError(
            f"Cannot find the model '{name}': it is no folder, and neither the hub nor its local cache gave "
            "its config.json.\nCheck the spelling. A gated or private model needs HF_TOKEN; an offline "
            "machine needs the model in HF_HOME."
        ) from None


@cache
def _encoder_config(name: str, revision: str | None) -> dict[str, Any]:
    """Reads an encoder's sentence-transformers settings, which many encoders do not have."""
    from huggingface_hub import errors, hf_hub_download

    try:
        if Path(name).is_dir():
            return json.loads(Path(name, _ENCODER_CONFIG).read_bytes())
        return json.loads(Path(hf_hub_download(name, _ENCODER_CONFIG, revision=revision)).read_bytes())
    except (FileNotFoundError, errors.EntryNotFoundError):
        return {}
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {_ENCODER_CONFIG} of the encoder {name}: {error}") from error


def _config_value(config: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    """Returns the first of these keys that the config sets. Architectures name one setting differently."""
    text = config.get("text_config", config)
    return next((int(text[key]) for key in keys if text.get(key)), None)


def _gpus(spec: ModelSpec, backend: Backend, hardware: Hardware, heads: int | None) -> float:
    if backend.capabilities.served:
        return 0
    gpus = min(1, hardware.gpus) if spec.gpus is None else spec.gpus
    backend.check_gpus(spec, gpus, heads)
    if gpus > hardware.gpus_per_node:
        raise UserError(
            f"{spec.label} asks for {gpus:g} GPUs on a node, and none has over {hardware.gpus_per_node:g}. "
            "Lower `gpus`, or join a cluster that has them with --address."
        )
    if gpus * (spec.replicas or 1) > hardware.gpus:
        raise UserError(
            f"{spec.label} asks for {spec.replicas} replicas of {gpus:g} GPUs, and the cluster can have "
            f"{hardware.gpus:g}. Lower `replicas`, or leave it out to fill the cluster."
        )
    return gpus


def _window(spec: ModelSpec, own: int | None, has_weights: bool) -> int | None:
    if has_weights and own and spec.window and spec.window > own:
        raise UserError(
            f"{spec.label} takes {own} tokens, not {spec.window}. Lower `window` or leave it out."
        )
    return spec.window or own


def _check_architecture(spec: ModelSpec, kind: ModelKind, config: dict[str, Any]) -> None:
    names = " ".join(config.get("architectures") or ())
    if kind == "language" and (
        config.get("is_encoder_decoder") or "Classification" in names or "Masked" in names
    ):
        raise UserError(f"{spec.label} is a {names}, not a causal language model. Name one such as GPT-2.")
