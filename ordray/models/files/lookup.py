"""From a model's name to its `ModelSource`, without loading its weights.

transformers is imported where it is used, since that takes seconds.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ordray import storage
from ordray.errors import UserError
from ordray.models.files import architecture, links, other_trainers
from ordray.models.files.hub import name_and_revision, reporting_outage
from ordray.models.files.other_trainers import WHOLE_MODEL, Adapter
from ordray.models.files.places import CONFIG, TOKENIZER_CONFIG, FolderFiles, HubFiles, ModelFiles
from ordray.models.files.source import ModelSource
from ordray.models.files.stored import ADAPTER, ADAPTER_CONFIG, CHECKPOINT, METADATA, Metadata


@dataclass(frozen=True)
class _Request:
    """How the user asked for a model."""

    name: str
    key: str
    """The config key that named it."""
    trust_remote_code: bool

    def refusal(self, problem: str) -> UserError:
        return UserError(f"{self.key}: {self.name} {problem}")


def find_model(name: str, key: str, trust_remote_code: bool = False, revision: str | None = None) -> ModelSource:
    """Look up a hub name, a model folder, a peft adapter, a finished run or a checkpoint.

    `key` is the config key that named it. A `revision` comes before one in the name, and means nothing to a folder.
    An adapter's has the form `OWN+BASE`.
    """
    request = _Request(name, key, trust_remote_code)
    own_revision, _, base_revision = (revision or "").partition("+")
    files = model_files(name, own_revision)
    adapter = _adapter(files)
    if adapter is not None:
        return _adapter_source(request, files, adapter, base_revision)
    return _plain_source(request, files)


def model_files(name: str, revision: str | None = None) -> ModelFiles:
    """Return the files that `name` stands for: a hub repository's, a run's model's, a checkpoint's or a folder's."""
    folder = storage.absolute(name)
    if not storage.is_remote(name) and not storage.exists(folder):
        repository, named_revision = name_and_revision(name)
        return HubFiles(name, repository, revision or named_revision)
    if storage.exists(f"{folder}/model/{METADATA}"):
        return FolderFiles(f"{folder}/model")
    parent, _, last_part = folder.rpartition("/")
    if last_part == ADAPTER and _is_export_with_weights(parent):  # the same model, merged and with its calibration
        return FolderFiles(parent)
    if storage.exists(f"{folder}/{CHECKPOINT}") and not storage.exists(f"{folder}/{CONFIG}"):
        from ordray.models.files.checkpoint import exported_checkpoint  # imports torch

        return FolderFiles(exported_checkpoint(folder, find_model))
    return FolderFiles(folder)


def _is_export_with_weights(folder: str) -> bool:
    return storage.exists(f"{folder}/{METADATA}") and any(storage.exists(f"{folder}/{name}") for name in WHOLE_MODEL)


def _adapter(files: ModelFiles) -> Adapter | None:
    """Describe the peft adapter in these files, if they hold one, with any link to its base followed."""
    adapter = other_trainers.adapter(files.find)
    if adapter and adapter.base_revision and links.is_link(adapter.base):
        return adapter._replace(base=links.follow(adapter.base, adapter.base_revision, files.folder), is_linked=True)
    return adapter


def _metadata(files: ModelFiles) -> Metadata:
    """Read what ordray stored with a model, with any link to its reference followed."""
    metadata = files.metadata()
    if links.is_link(metadata.get("reference", "")):
        metadata["reference"] = links.follow(metadata["reference"], metadata["reference_revision"], files.folder)
    return metadata


def _plain_source(request: _Request, files: ModelFiles) -> ModelSource:
    """Describe a whole model, which has its own config and tokenizer."""
    from transformers import AutoConfig, AutoTokenizer

    if files.lacks_config():
        raise request.refusal(
            "holds no model. Give a folder with a config.json, a run that has finished, or a run's checkpoints/step-N."
        )
    with _explaining_failure(request):
        config = files.load(AutoConfig, trust_remote_code=request.trust_remote_code)
        tokenizer = files.load(AutoTokenizer, trust_remote_code=request.trust_remote_code)
    return _describe(request, files, config, tokenizer, config_file=CONFIG)


def _adapter_source(request: _Request, files: ModelFiles, adapter: Adapter, base_revision: str) -> ModelSource:
    """Describe a peft adapter. It takes its config, and its tokenizer if it has none, from its base."""
    from transformers import AutoConfig, AutoTokenizer

    base_files = model_files(adapter.base)
    if storage.absolute(base_files.name) == storage.absolute(files.name):
        raise request.refusal("names itself as its base. Fix base_model_name_or_path in its config.")
    base_key = f"{request.key}: the base of {request.name}"
    base = find_model(adapter.base, base_key, request.trust_remote_code, base_revision or adapter.base_revision)
    if adapter.is_linked and base.revision != adapter.base_revision:
        raise request.refusal(f"was trained on other weights than {base.name} now has. Restore its files.")

    with _explaining_failure(request):
        config = base.load(AutoConfig)
        if files.find(TOKENIZER_CONFIG):
            tokenizer = files.load(AutoTokenizer, trust_remote_code=request.trust_remote_code)
        else:
            tokenizer = base.load(AutoTokenizer)
    source = _describe(request, files, config, tokenizer, config_file=ADAPTER_CONFIG)

    # A head is called foreign if transformers cannot load it without a conversion. Here any head is, whether the
    # adapter's or the base's, because the two must first be merged.
    has_head = adapter.is_classifier or source.is_scorer
    revision = f"{source.revision}+{base.revision}"
    source = replace(source, base=base, revision=revision, is_scorer=has_head, has_foreign_head=has_head)
    if adapter.layers:
        cut = base.first_layers(adapter.layers)
        return replace(source, base=cut, layers=adapter.layers, stored_layers=adapter.layers)
    return source


def _describe(request: _Request, files: ModelFiles, config: Any, tokenizer: Any, config_file: str) -> ModelSource:
    """Gather what a model's files, config and tokenizer say of it. Raises UserError if ordray cannot run it.

    A plain head loads with transformers as it is; a foreign one is in OpenRLHF's or LLaMA-Factory's layout.
    `config_file` is a file that the model is sure to have, from which a hub model's commit is found.
    """
    if files.lacks_weights():
        raise request.refusal("holds no weights. Save the model there with save_pretrained.")
    if config.is_encoder_decoder:
        raise request.refusal("is an encoder-decoder. Use a causal language model or an encoder.")

    metadata = _metadata(files)
    has_plain_head = metadata.get("kind") == "reward" or architecture.is_one_output_classifier(config)
    foreign_metadata = None  # of a reward model in another trainer's layout
    if not has_plain_head and not metadata:
        foreign_metadata = other_trainers.reward_metadata(config, files.find)
    has_foreign_head = foreign_metadata is not None

    version = files.version(config_file)
    return ModelSource(
        name=files.name,
        location=files.location,
        revision=version.revision,
        on_hub=isinstance(files, HubFiles),
        trust_remote_code=request.trust_remote_code,
        causal=architecture.is_causal(config),
        longest=architecture.longest_sequence(config, tokenizer),
        is_scorer=has_plain_head or has_foreign_head,
        metadata=foreign_metadata or metadata,
        stamp=version.stamp,
        has_foreign_head=has_foreign_head,
        has_openrlhf_head=has_foreign_head and other_trainers.is_openrlhf(config),
        stored_layers=getattr(config.get_text_config(), "num_hidden_layers", None),
    )


@contextlib.contextmanager
def _explaining_failure(request: _Request) -> Iterator[None]:
    """Turn transformers' failure to load a config or tokenizer into an error that says what to do."""
    try:
        with reporting_outage(request.name, has_answered=False):
            yield
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise request.refusal("comes with its own code. To run it, set trust_remote_code=true.") from None
        raise UserError(
            f"{request.key}: cannot load {request.name} as a folder or from the hub ({str(error).splitlines()[0]}) "
            "Check the name; a gated model also needs HF_TOKEN."
        ) from None


def find_chat_tokenizer(name: str, trust_remote_code: bool, revision: str | None = None) -> Any | None:
    """Return a causal model's tokenizer, for checking rows against its template, without hashing the weights.

    Returns None for a model that reads no template, or that `find_model` will refuse. An adapter does go through
    `find_model`, and so is hashed.
    """
    from transformers import AutoConfig, AutoTokenizer

    try:
        if base_of(name):  # only an adapter has a base
            adapter = find_model(name, key="", trust_remote_code=trust_remote_code, revision=revision)
            return adapter.tokenizer() if adapter.causal else None
        files = model_files(name, revision)
        config = files.load(AutoConfig, trust_remote_code=trust_remote_code)
        if not architecture.is_causal(config):
            return None
        tokenizer = files.load(AutoTokenizer, trust_remote_code=trust_remote_code)
    except (OSError, ValueError):
        return None
    return tokenizer if tokenizer.chat_template else None


def base_of(name: str) -> str | None:
    """Return the name of a peft adapter's base model, or None for any other model."""
    files = model_files(name)
    if isinstance(files, FolderFiles) and not storage.exists(f"{files.location}/{ADAPTER_CONFIG}"):
        return None  # without copying a remote folder to this node
    adapter = _adapter(files)
    return adapter.base if adapter else None
