"""A model as a job names it, and as it runs once its engine and revision are settled."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from .chat_template import check_template_kwargs
from .errors import did_you_mean
from .precision import quantizes_head
from .settings import Settings

ENGINES = ("auto", "vllm", "transformers", "openai")


class ModelSpec(Settings):
    name: str = Field(min_length=1)
    """A hub id, a folder, or the name that a server knows."""
    alias: str | None = None
    """The name in results, where one model stands twice."""
    engine: str = "auto"
    """`auto`, `vllm`, `transformers`, `openai`, or `module:Class`."""
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    window: PositiveInt | None = None
    """Tokens that a prompt may take, where fewer than the model's own."""
    tokenizer: str | None = None
    """Where not the model's own. It lets a served model's prompts be fitted to `window`."""
    chat: bool | None = None
    """Overrides the task's `chat`, for a sweep over base and instruction models."""
    chat_template_kwargs: dict[str, Any] = {}
    """Variables for the chat template, such as `enable_thinking` or `date_string`."""
    prefix: str | None = None
    """For the encoder: text put before each input. By default what it was trained with, such as `query: `."""
    trust_remote_code: bool = False
    gpus: float | None = Field(default=None, ge=0)
    """Per replica: a share of one, or several for tensor parallelism. By default 1 where there are any."""
    replicas: PositiveInt | None = None
    options: dict[str, Any] = {}
    """Passed to the engine: vLLM's `LLM`, the body of an API request, or your own class."""

    base_url: str | None = None
    api: Literal["chat", "completions"] = "chat"
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the key."""
    concurrency: PositiveInt = 16
    requests_per_minute: PositiveFloat | None = None
    timeout: PositiveFloat = 120
    """Seconds for one API request."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("chat_template_kwargs")
    @classmethod
    def _check_template_kwargs(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        check_template_kwargs(kwargs)
        return kwargs

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.engine not in ENGINES and ":" not in self.engine:
            raise ValueError(
                f"engine '{self.engine}' is none of {', '.join(ENGINES)}, nor module:Class."
                + did_you_mean(self.engine, ENGINES)
            )
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise ValueError("gpus above 1 must be a whole number.")
        if self.base_url and self.engine in ("auto", "vllm", "transformers"):
            raise ValueError("base_url is for a server: add `engine: openai`.")
        if self.engine == "openai" and self.window and not self.tokenizer:
            raise ValueError("fitting prompts to `window` needs the served model's `tokenizer`.")
        if self.engine == "openai" and (self.replicas or 1) > self.concurrency:
            raise ValueError(
                "each replica needs a request of its own: lower `replicas` or raise `concurrency`."
            )
        return self

    @property
    def label(self) -> str:
        return self.alias or self.name


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    engine: str
    """Never `auto`."""
    revision: str | None
    """The hub's commit, or a hash of a folder's files. A served model has only what the job says."""
    dtype: str
    """`auto` only on a GPU, where it is bfloat16 if the GPU has it, else float16 if the model can take it."""
    window: int | None
    gpus: float
    tokenizer: str | None
    """None for a served model that names none."""
    tokenizer_revision: str | None
    config: dict[str, Any] = field(default_factory=dict, repr=False)
    """Its config.json."""
    prefix: str | None = None
    """What an encoder puts before each text. None leaves that to the encoder."""

    @property
    def replicas(self) -> int | None:
        """None: as many as there is room for. One replica sends all of an API's requests concurrently."""
        return self.spec.replicas or (1 if self.engine == "openai" else None)

    @property
    def identity(self) -> dict[str, Any]:
        """What determines its answers: never where it runs, or on how many workers."""
        identity = {
            "name": self.spec.name,
            "engine": self.engine,
            "revision": self.revision,
            "dtype": self.dtype,
            "window": self.window,
            "tokenizer": self.tokenizer_revision,
            "options": self.spec.options,
            "api": self.spec.api if self.engine == "openai" else None,
        }
        # These enter only when set, so that results stored without them keep their names.
        if self.prefix is not None:
            identity["prefix"] = self.prefix
        if self.spec.chat_template_kwargs:
            identity["chat_template_kwargs"] = self.spec.chat_template_kwargs
        return identity

    @property
    def scoring_identity(self) -> dict[str, Any]:
        """What determines its label scores. Those from a half-precision head had ties, and are not reused."""
        return self.identity | ({"head_dtype": "float32"} if self.needs_float32_head else {})

    @property
    def needs_float32_head(self) -> bool:
        """Whether vLLM must be told to compute logits in float32, as the transformers engine always does.

        GPT-2's logits lie near -100, where bfloat16 has steps of 0.5 and labels would tie.
        """
        options = self.spec.options
        overrides = options.get("hf_overrides") or {}
        return (
            self.engine == "vllm"
            and options.get("dtype", self.dtype) not in ("float32", "float")
            and isinstance(overrides, dict)
            and "head_dtype" not in overrides
            and not options.get("speculative_config")  # It never scores, and some drafters refuse this.
            and not any(map(quantizes_head, (self.config, overrides, options)))
        )
