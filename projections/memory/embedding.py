"""Text to vectors, on this machine."""

from collections.abc import Iterable, Sequence
from functools import cache
from threading import Lock
from typing import Any, Protocol

from backtrail.errors import BacktrailError
from backtrail.per_process import per_process

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_loading = per_process(Lock)


class Embedder(Protocol):
    """A model that turns texts into vectors."""

    @property
    def name(self) -> str:
        """Vectors are cached under it, so it must change when they would."""

    def embed(self, texts: Sequence[str]) -> Iterable[Any]:
        """One vector for each text."""


class LocalModel:
    """A fastembed model. Its first use downloads it from Hugging Face."""

    def __init__(self, name: str) -> None:
        self.name = name

    def embed(self, texts: Sequence[str]) -> Iterable[Any]:
        with _loading():
            model = _load(self.name)
        return list(model.embed(texts, batch_size=32))


@cache
def _load(name: str) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from platformdirs import user_cache_path

    known = {model["model"] for model in TextEmbedding.list_supported_models()}
    if name == DEFAULT_MODEL and name not in known:
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    folder = user_cache_path("backtrail") / "models"
    try:
        return TextEmbedding(name, cache_dir=str(folder))
    except (ValueError, OSError) as error:
        raise BacktrailError(
            f"The embedding model {name} cannot be loaded: {error} "
            f"Its first use needs Hugging Face, or a copy of another machine's {folder}."
        ) from error
