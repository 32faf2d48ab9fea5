"""The engine for a model behind the OpenAI API, at OpenAI or on any compatible server."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from ...core.engine import GenerateRequest, Message, Reply, Score, ScoreRequest, Usage
from ...core.errors import PromptTooLong, no_prompt_logprobs
from ...core.model import Model
from ...replies.reader import cut_at_stop
from ...replies.reasoning import REASONING_TOKENS, open_reasoning
from ...tokenization.tokenizer import load_tokenizer
from ...workers.work import Placement
from ..registry import check_access
from .reading.broken_replies import LabelRequest
from .reading.completion import Completion
from .reading.echo import EchoRequest, echo_requests, read_echoes
from .reading.labels import has_label, read_score
from .request_format import users_limit

_MORE_ROOM = (256, REASONING_TOKENS)
"""Further tokens to try, for a reply that ran out of them before it gave a label."""
_ECHO_PROBE = EchoRequest("The film was long.")


class OpenAIEngine:
    # True even after a server rejects a schema: prompts that changed with it would be paid again on resume.
    structured_output = True
    overlaps = True

    def __init__(self, model: Model, placement: Placement) -> None:
        check_access(model.spec)
        from .session import Session  # The SDK takes seconds to import.

        self.usage = Usage()
        self.model = model
        self._chat = model.spec.api == "chat"
        self._session = Session(model, placement, self.usage)

    @property
    def run_metadata(self) -> dict[str, list[str]]:
        run_metadata = {"adaptations": list(self._session.client.request_format.changes)}
        if warnings := self._session.prompts.warnings:
            run_metadata["warnings"] = list(warnings)
        return run_metadata

    def score(self, requests: Sequence[ScoreRequest]) -> list[Score]:
        echoed = iter(self._score_by_echo([one for one in requests if one.needs_logprobs]))
        replied = iter(self._score_by_reply([one for one in requests if not one.needs_logprobs]))
        return [next(echoed if request.needs_logprobs else replied) for request in requests]

    def check_echo(self) -> None:
        """Refuses a server that does not give the log-probabilities of a prompt's own tokens."""
        if self._chat or not self._session.complete([_ECHO_PROBE], scoring=True)[0].steps:
            raise no_prompt_logprobs(self.model.spec.label, self._chat)

    def _score_by_echo(self, requests: Sequence[ScoreRequest]) -> list[Score]:
        if not requests:
            return []
        self.check_echo()  # Its reply is stored, so the server is asked once.
        asked = [echo_requests(request) for request in requests]
        replies = iter(self._session.complete([one for own in asked for one in own], scoring=True))
        scores = []
        for request, own in zip(requests, asked, strict=True):
            prompt, *continued = islice(replies, len(own))
            if any(reply.finish == "too_long" for reply in continued):
                raise self._too_long(request)
            scores.append(read_echoes(prompt, continued))
        return scores

    def _score_by_reply(self, requests: Sequence[ScoreRequest]) -> list[Score]:
        asked = [_label_request(request, self._answer_tokens(request)) for request in requests]
        completions = self._session.complete(asked, scoring=True)
        for room in () if users_limit(self.model.spec) else _MORE_ROOM:
            completions = self._with_more_room(asked, completions, room)
        # A prompt that fills the window has room for a label, though not for a sentence around it.
        tight = [i for i, completion in enumerate(completions) if completion.finish == "too_long"]
        limits = {i: self._label_tokens(requests[i]) for i in tight}
        while tight:
            if exhausted := [i for i in tight if not limits[i]]:
                raise self._too_long(requests[exhausted[0]])
            asked = [_label_request(requests[i], limits[i].pop()) for i in tight]
            for i, completion in zip(tight, self._session.complete(asked, scoring=True), strict=True):
                completions[i] = completion
            tight = [i for i in tight if completions[i].finish == "too_long"]
        pairs = zip(completions, requests, strict=True)
        return [read_score(completion, request.continuations, self._chat) for completion, request in pairs]

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply]:
        if not self._chat:
            requests = [replace(request, prompt=self._as_text(request.prompt)) for request in requests]
        tags = [self._closing_tag(request) for request in requests]
        if any(tags):  # A reply that starts inside reasoning does not show that.
            self._session.client.request_format.allow_reasoning()
        asked = [replace(one, stop=()) if tag else one for one, tag in zip(requests, tags, strict=True)]
        completions = self._session.complete(asked, scoring=False)
        return list(map(self._reply, completions, requests, tags))

    def close(self) -> None:
        self._session.close()

    def _with_more_room(
        self, asked: Sequence[LabelRequest], completions: Sequence[Completion], room: int
    ) -> list[Completion]:
        """Asks once more for each reply that ran out of tokens before it gave a label."""
        longer = {
            i: replace(request, max_tokens=request.max_tokens + room)
            for i, (request, found) in enumerate(zip(asked, completions, strict=True))
            if found.finish == "length"
            and found.tokens < request.max_tokens + room
            and (self._chat or _may_be_reasoning(found))
            and not has_label(read_score(found, request.labels, self._chat))
        }
        replies = zip(longer, self._session.complete(list(longer.values()), scoring=True), strict=True)
        again = {i: found for i, found in replies if found.finish != "too_long"}
        return [again.get(i, found) for i, found in enumerate(completions)]

    def _reply(self, completion: Completion, request: GenerateRequest, closing_tag: str | None) -> Reply:
        """Converts a completion, and cuts it at a stop string, which the server may not have applied."""
        # A server that takes the reasoning out, with or without saying so, leaves the blank line after it.
        text = completion.text.lstrip() if self._chat and request.stop else completion.text
        closing_tag = None if completion.reasoned else closing_tag
        return cut_at_stop(Reply(text, completion.finish, completion.tokens), request, closing_tag)

    def _closing_tag(self, request: GenerateRequest) -> str | None:
        """Returns the end of a reasoning block that the prompt opens. In chat, only a tokenizer can tell."""
        if not request.stop:
            return None
        return open_reasoning(self._as_text(request.messages if self._chat else request.prompt))

    def _answer_tokens(self, request: ScoreRequest) -> int:
        """Returns a reply length with room for any label, and in chat for a short sentence around it."""
        return (24 if self._chat else 4) + max(len(label.encode()) for label in request.continuations) // 2

    def _label_tokens(self, request: ScoreRequest) -> list[int]:
        """Returns shorter reply lengths to try for a prompt that nearly fills the window, ascending."""
        if self._session.prompts.cut_to:  # Such a server cuts whatever the reply's length, and charges.
            return []
        if tokenizer := load_tokenizer(self.model):
            before = len(tokenizer.encode(request.prompt))
            continued = max(len(tokenizer.encode(request.prompt + label)) for label in request.continuations)
            alone = max(len(tokenizer.encode(label.strip())) for label in request.continuations)
            least = max(1, continued - before)
            return [least, alone] if self._chat and alone > least else [least]
        most = max(len(label.encode()) for label in request.continuations) // 2
        return sorted({max(1, most * share // 8) for share in range(9)})

    def _as_text(self, prompt: str | Sequence[Message]) -> str:
        if isinstance(prompt, str):
            return prompt
        tokenizer = load_tokenizer(self.model)
        if not tokenizer or not tokenizer.has_chat_template:
            return "".join(f"{message['content']}\n\n" for message in prompt)
        # A chat server renders the template itself, and does not close its reasoning.
        text = tokenizer.chat_text(prompt) if self._chat else tokenizer.writing_text(prompt)
        # Where the tokenizer adds a BOS, so does the server.
        return text.removeprefix(tokenizer.decode(tokenizer.bos, specials=True))

    def _too_long(self, request: ScoreRequest) -> PromptTooLong:
        hint = (
            f"Set `window` below {self.model.window}, to what the server takes less any chat template."
            if self.model.tokenizer and self.model.window
            else "Use fewer shots, or set the model's `tokenizer` and `window`, so that prompts are fitted."
        )
        if kept := self._session.prompts.cut_to:
            hint = (
                f"The server cut it to {kept:,} tokens without saying so. {hint} Or raise the server's "
                "window (OLLAMA_CONTEXT_LENGTH for Ollama)."
            )
        return PromptTooLong(
            f"{self.model.spec.label}: a prompt of {len(request.prompt.split()):,} words exceeds the "
            f"server's window. {hint}"
        )


def _label_request(request: ScoreRequest, max_tokens: int) -> LabelRequest:
    prompt = request.messages or request.prompt
    return LabelRequest(prompt, max_tokens, seed=request.seed, labels=request.continuations)


def _may_be_reasoning(continued: Completion) -> bool:
    """Whether a continued text may yet come to a label. With a list of tokens, it is scored at its start."""
    return not continued.steps and "\n\n" not in continued.text.lstrip()
