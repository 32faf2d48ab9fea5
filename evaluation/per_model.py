"""What a model makes of a task: whether it is a chat, its fitter, and what that adds to stored names."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from ..core.errors import UserError, no_prompt_logprobs
from ..core.model import Model
from ..core.records import Example
from ..tasks.task import Task
from ..tokenization.label_endings import begins_another, own_continuations
from ..tokenization.tokenizer import load_tokenizer
from .fitting import Fitter

_fitter: Callable[..., Fitter] = lru_cache(maxsize=32)(Fitter)


@lru_cache(maxsize=256)
def _with_chat(task: Task, chat: object) -> Task:
    return task.model_copy(update={"chat": chat})


def task_for(task: Task, model: Model) -> Task:
    """Returns the task as a model gets it, which may override `chat`.

    A chat server puts any prompt in its own template as one message, so only turns are a chat to it.
    """
    chat = task.chat if model.spec.chat is None else model.spec.chat and (task.chat or True)
    return _with_chat(task, chat if chat == "turns" or not model.is_served_chat else False)


def fitter_for(task: Task, model: Model) -> Fitter:
    served = model.capabilities.served
    window = model.window
    if window and served and task.kind.needs_logprobs:
        window -= 1  # A server writes a token after the text that it scores.
    if window and (reply_tokens := task.kind.reply_tokens):
        if window <= reply_tokens:
            raise UserError(
                f"`max_tokens: {reply_tokens}` leaves no room for a prompt in the window of "
                f"{model.spec.label}, which is {window:,} tokens. Lower it."
            )
        window -= reply_tokens
    return _fitter(task_for(task, model), load_tokenizer(model), window, served, model.is_served_chat)


def check_task(task: Task, model: Model) -> None:
    """Refuses a task that this model cannot score, with its tokenizer alone."""
    label = model.spec.label
    if task.kind.needs_logprobs and model.is_served_chat:
        raise no_prompt_logprobs(label, is_chat=True)
    if task_for(task, model).chat and not model.is_served_chat:
        tokenizer = load_tokenizer(model)
        if not tokenizer or not tokenizer.has_chat_template:
            raise UserError(f"{label} has no chat template. Set `chat: false` on that model.")
    corrections(task, model)  # Refuses labels that cannot be told apart.
    if task.kind.reply_tokens:
        fitter = fitter_for(task, model)
        fitter.fit_query((), fitter.blank_query)  # Refuses a `max_tokens` that leaves no room.


def option_endings(task: Task, model: Model, queries: Sequence[Example]) -> dict[int, tuple[str, ...]]:
    """Returns what is scored for each query whose options need an ending, by its place."""
    task = task_for(task, model)
    found = {}
    for place, query in enumerate(queries if task.kind.needs_logprobs else ()):
        bare = task.kind.continuations(query)
        if begins_another(bare) and (ended := own_continuations(task, load_tokenizer(model), query)) != bare:
            found[place] = ended
    return found


def corrections(task: Task, model: Model) -> tuple[dict[str, object], ...]:
    """Returns what a label's ending or a closed reasoning block adds to the key of a model's scores.

    For most jobs that is nothing, so their stored scores keep their names.
    """
    task = task_for(task, model)
    found: dict[str, object] = {}
    if begins_another(bare := task.kind.shared_continuations):  # Else no tokenizer need be loaded.
        continuations = fitter_for(task, model).continuations
        if model.capabilities.served or continuations != bare:
            found["continuations"] = continuations
    if task.chat and not model.is_served_chat and (tokenizer := load_tokenizer(model)):
        messages = [{"role": "user", "content": "a"}]
        if tokenizer.scoring_text(messages) != tokenizer.chat_text(messages):
            found["chat"] = tokenizer.scoring_text(messages)
    return (found,) if found else ()
