"""`rationale` and `prompt`: the model writes the whole text again."""

from collections.abc import Sequence
from dataclasses import replace

from ...core.engine import Engine, GenerateRequest, Message, Reply
from ...tokenization.tokenizer import load_tokenizer
from ..attempts import Assignment, Attempt
from ..bank import ResolvedBank
from ..prompts import RATIONALE_FORMAT, edit_format, edit_schema, fill, template
from ..replies import Unusable, answer, parse_edit

Order = tuple[Assignment, int]
"""A row and the number of its try."""


def by_prompt(recipe: ResolvedBank, engine: Engine, orders: Sequence[Order]) -> list[Attempt | None]:
    """None where the server gave up, which says nothing about the row."""
    return _edit(recipe, engine, "prompt", orders, [Attempt()] * len(orders))


def by_rationale(recipe: ResolvedBank, engine: Engine, orders: Sequence[Order]) -> list[Attempt | None]:
    replies = engine.generate([_rationale_request(recipe, *order) for order in orders])
    tries = [_rationale(reply, order[0]) for order, reply in zip(orders, replies, strict=True)]
    explained = {i: attempt for i, attempt in enumerate(tries) if attempt and not attempt.fault}
    edits = _edit(recipe, engine, "counterfactual", [orders[i] for i in explained], [*explained.values()])
    for i, edit in zip(explained, edits, strict=True):
        tries[i] = edit
    return tries


def _rationale_request(recipe: ResolvedBank, assignment: Assignment, number: int) -> GenerateRequest:
    question = fill(template(recipe.spec, "rationale"), recipe.task, assignment)
    prompt = asked(recipe, question, RATIONALE_FORMAT)
    return recipe.request(prompt, assignment.example.text, number, assignment.key, "rationale")


def _rationale(reply: Reply, assignment: Assignment) -> Attempt | None:
    if reply.finish == "error":
        return None
    try:
        return Attempt(rationale=answer(reply, assignment.example.text), tokens=reply.tokens)
    except Unusable as fault:
        return Attempt(fault=str(fault), reply=reply.text, tokens=reply.tokens)


def _edit(
    recipe: ResolvedBank, engine: Engine, name: str, orders: Sequence[Order], begun: Sequence[Attempt]
) -> list[Attempt | None]:
    task, as_json = recipe.task, engine.structured_output and recipe.spec.decoding.structured
    requests = []
    for (assignment, number), attempt in zip(orders, begun, strict=True):
        question = fill(template(recipe.spec, name), task, assignment, attempt.rationale or "")
        prompt = asked(recipe, question, edit_format(task, assignment.target, as_json))
        request = recipe.request(prompt, assignment.example.text, number, assignment.key)
        requests.append(replace(request, json_schema=edit_schema(task) if as_json else None))
    replies = engine.generate(requests) if requests else []
    return [
        _finished(recipe, order[0], attempt, reply)
        for order, attempt, reply in zip(orders, begun, replies, strict=True)
    ]


def _finished(recipe: ResolvedBank, assignment: Assignment, attempt: Attempt, reply: Reply) -> Attempt | None:
    if reply.finish == "error":
        return None
    task = recipe.task
    original = task.shown(assignment.example.fields[task.edit_index])
    attempt = replace(attempt, reply=reply.text, tokens=attempt.tokens + reply.tokens)
    try:
        text, label = parse_edit(answer(reply, original), original, task.labels, task.fields[task.edit_index])
    except Unusable as fault:
        return replace(attempt, fault=str(fault))
    flipped = label in (None, assignment.target)
    return replace(attempt, text=text, label=label, fault=None if flipped else "label_not_flipped")


def asked(recipe: ResolvedBank, question: str, reply_format: str) -> str | tuple[Message, ...]:
    """A message for the chat template, or plain text for a model that has none."""
    content, tokenizer = f"{question}\n\n{reply_format}", load_tokenizer(recipe.model)
    if tokenizer and not tokenizer.has_chat_template and not recipe.model.capabilities.served:
        return f"{content}\n\n"
    return ({"role": "user", "content": content},)
