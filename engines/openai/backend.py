"""What the driver knows about the OpenAI engine. This does not import the SDK."""

from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from ...core.engine import Capabilities
from ...core.errors import UserError
from ...core.model import Model, ModelSpec
from ...core.replies.reader import READING_VERSION
from ...core.storage.store import Store
from ...core.work import Placement
from ..backend import Backend
from .access import ApiKey, base_url
from .request_format import check_options


class OpenAIBackend(Backend):
    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(served=True)

    @property
    def version(self) -> int:
        return 1

    def check_settings(self, spec: ModelSpec) -> None:
        """Refuses a malformed address, reserved options, and settings that would put a key in the output."""
        ApiKey(spec)
        base_url(spec)
        check_options(spec)

    def check_access(self, spec: ModelSpec) -> None:
        """Also refuses a model at OpenAI itself that has no key."""
        key = ApiKey(spec)
        if base_url(spec) is None and not key.secret:
            raise UserError(
                f"{spec.label} needs an API key, and {spec.api_key_env} is not set. Export it, or give "
                "`base_url` for a server of your own."
            )

    def check_prompt_logprobs(self, model: Model, store: Store) -> None:
        with closing(self.load(model, Placement(store))) as engine:
            engine.check_echo()

    def scoring_key(self, model: Model) -> dict[str, Any]:
        return {"reading": READING_VERSION}

    def server(self, spec: ModelSpec) -> str:
        host = urlsplit(base_url(spec) or "").netloc.lower()
        return host.replace("localhost", "127.0.0.1") or "api.openai.com"
