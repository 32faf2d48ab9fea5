"""The default recipe: both steps, what writers make of their formats, and what may not reach an edit."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_editor import OUTAGE, REQUESTS, Bench, Editor, content, editor, reviews, swapped
from tiny_models import resolved, save_tiny
from transformers import AutoTokenizer

from contrast_icl.core.engine import GenerateRequest, Reply
from contrast_icl.core.records import Example
from contrast_icl.core.text import word_count
from contrast_icl.generation.attempts import EditRequest
from contrast_icl.generation.methods.drafts import Draft
from contrast_icl.generation.methods.rationale.editing import EditingPrompts
from contrast_icl.generation.methods.rationale.naming import named_words
from contrast_icl.generation.methods.rationale.passages import passages_of
from contrast_icl.generation.methods.sentence_replies import read_rewrite
from contrast_icl.generation.replies import UnusableReply
from contrast_icl.generation.writer import Writer
from contrast_icl.jobs.stages.banks.resolving import resolve_bank
from contrast_icl.tokenization.tokenizer import load_tokenizer

TEXT = "I saw it on Monday. The plot is dull, and the  jokes are Flat.<br /><br />Avoid it!"
PLOT = "The plot is clever, and the jokes are sharp."


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    bench.run = partial(bench.run, method="rationale")
    yield bench
    OUTAGE.clear()


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    context = Bench(tmp_path_factory.mktemp("bank")).context(reviews(2), {"cd": {"model": editor()}})
    return resolve_bank(context, "cd")


def passages(bank, text, words=120):
    return passages_of(
        Draft(EditRequest(Example("0", (text,), "Negative"), "Positive", 0), bank.method(bank.settings)),
        words,
    )


def rewording(monkeypatch, change):
    """Has the scripted writer pass its replies through `change`."""
    usual = Editor._reply

    def reply(self, request):
        said = usual(self, request)
        return replace(said, text=change(said.text, request))

    monkeypatch.setattr(Editor, "_reply", reply)


def test_only_the_sentences_with_named_words_change(bench):
    text = "I saw it  on Monday.<br /><br />The plot was good! So was I.\nA good cast."
    frame = bench.run([(text, "Positive"), *reviews(1)])
    assert (frame.counterfactual[0], frame.rationale[0]) == (swapped(text), "good | good")
    assert (frame.tries[0], len(REQUESTS)) == (1, 5)
    assert content(REQUESTS[2]).endswith("\n\nPositive: The plot was good!\nRationale: good\nNegative:")


def test_a_text_of_any_length_is_asked_about_in_short_passages(bench):
    text = " ".join(f"Scene {number} of the long film was good." for number in range(400))
    frame = bench.run([(text, "Positive"), *reviews(1)], judge="none")
    assert frame.counterfactual[0] == swapped(text)
    assert max(word_count(content(request).rpartition("\n\n")[2]) for request in REQUESTS) < 180


@given(st.lists(st.integers(1, 90), min_size=1, max_size=30), st.integers(1, 200))
def test_passages_hold_every_sentence_once_and_in_order(bank, lengths, words):
    text = " ".join(" ".join(["Word"] * length) + "." for length in lengths)
    found = passages(bank, text, words)
    assert " ".join(line.text for passage in found for line in passage.lines) == text
    assert all(word_count(passage.text) <= words + 60 for passage in found)


@pytest.mark.parametrize(
    "reply",
    [
        "1. none\n2. dull | jokes are flat\n3. Avoid",
        'Here is the rationale:\n\n**1.** None.\n**2.** "dull", "jokes are flat"\n**3.** "Avoid"\n\nit',
        "1. dull | jokes are flat | tedious\n2. Avoid",
        "dull | jokes are flat | Avoid",
        "2. dull (a complaint) | jokes are flat\n3. Avoid (advice)",
        "<think>1. Monday</think>\nSentence 2: dull|jokes  are flat.\n\nSentence 3: avoid",
    ],
)
def test_named_words_are_found_in_their_sentences(bank, reply):
    (passage,) = passages(bank, TEXT)
    found = [(passage.lines.index(line), words) for line, words in named_words(Reply(reply, "stop"), passage)]
    assert found == [(1, "dull"), (1, "jokes are Flat"), (2, "Avoid")]


def read(bank, reply, finish, in_words):
    (passage,) = passages(bank, TEXT)
    passage.draft.asks_in_words = in_words
    return EditingPrompts(bank.method(bank.settings), passage.draft).rewrite(
        Reply(reply, finish), passage.lines[1], 1
    )


@pytest.mark.parametrize(
    ("reply", "finish", "in_words"),
    [
        (f" dull -> clever\nPositive: {PLOT}", "stop", False),
        (f" dull -> clever\nPositive: {PLOT}\nI made the plot", "length", False),
        (f'Sure! Here is the edited text:\n\n"{PLOT}"\n\nI made the plot clever.', "stop", True),
        (f"Positive: {PLOT}\n\nI made the plot", "length", True),
    ],
)
def test_a_sentences_edit_is_read_from_what_surrounds_it(bank, reply, finish, in_words):
    assert read(bank, reply, finish, in_words) == PLOT


@pytest.mark.parametrize(
    ("reply", "finish", "in_words", "fault"),
    [
        (" dull -> clever\nPositive: The plot is clever, and the jokes", "length", False, "cut_off"),
        ("I can do that for you at once.\nThe plot is clever, and the", "length", True, "cut_off"),
        (" dull -> clever", "stop", False, "empty"),
        (" dull -> clever\nPositive: The plot is dull, and the jokes are flat.", "stop", False, "unchanged"),
        (f"<think>\nPositive: {PLOT}\nOr", "length", True, "unclosed_reasoning"),
    ],
)
def test_a_reply_without_the_sentences_edit_is_named(bank, reply, finish, in_words, fault):
    with pytest.raises(UnusableReply, match=fault):
        read(bank, reply, finish, in_words)


CHATTER = [
    "Sure! {}",
    "Here you go: {}",
    "**Positive:** {}",
    "> {}",
    "- {}",
    "1. {}",
    "`{}`",
    "```text\n{}\n```",
    "{} Hope this helps!",
    '{} (I changed "dull".)',
    "{} [edited]",
    "{}<|im_end|>",
    "<answer>{}</answer>",
    'The edited sentence is "{}"',
    "{} This makes it positive.",
    "{} \u2014 changed two words",
    "Hypothesis: {}",
    "Original: {old}\nEdited: {}",
    "{old}\n\n{}",
    "{old} -> {}",
    "Option 1: {}\nOption 2: It is fine.",
    "I can do that.\n<edit>{}</edit> Enjoy!",
    '{{"edited_text": "{}"}}',
]


@pytest.mark.parametrize("form", CHATTER)
def test_nothing_that_a_chat_model_says_beside_its_edit_is_kept(bank, form):
    marked = PLOT.replace("clever", "~~dull~~ **clever**").replace("sharp", "[sharp]")
    for edit in (PLOT, marked):
        reply = form.format(edit, old="The plot is dull, and the  jokes are Flat.")
        assert read(bank, reply, "stop", True) == PLOT


@pytest.mark.parametrize(
    "sentence", ["The plot is dull, and the jokes that they tell are flat.", "Avoid it!"]
)
@pytest.mark.parametrize(
    "reply",
    [
        "I'd rather not write negative things about real people.",
        "Could you please provide the text to edit?",
        "Service is overloaded. Please try again later.",
        "\u62b1\u6b49\uff0c\u6211\u65e0\u6cd5\u534f\u52a9\u5b8c\u6210\u8be5\u8bf7\u6c42\u3002",
        "No changes are needed.",
        "Positive",
        "The plot is clever, and the jokes...",
        "{} Hope this helps!",
    ],
)
def test_a_reply_that_is_no_edit_of_the_sentence_never_replaces_it(bank, sentence, reply):
    (passage,) = passages(bank, sentence)
    passage.draft.asks_in_words = True
    with pytest.raises(UnusableReply, match=r"malformed|unchanged"):
        read_rewrite(Reply(reply.format(sentence), "stop"), passage.draft, sentence, False)


@pytest.mark.parametrize(
    ("sentence", "reply"),
    [
        ("Dreadful!", "Superb!"),
        ("1/10", "10/10"),
        ("Avoid it.", "<edit>Do not miss this. Really.</edit>"),
        ("Negative: the cast is dire.", "Positive: the cast is lovely."),
        ("Verdict: a *flop* - [sic] (really).", "Verdict: a *hit* - [sic] (really)."),
        ("- The cast is dire", "- The cast is lovely"),
        ('"It is dull," she said.', '"It is fun," she said.'),
    ],
)
def test_an_edit_keeps_what_only_looks_like_a_remark(bank, sentence, reply):
    (passage,) = passages(bank, sentence)
    passage.draft.asks_in_words = True
    assert read_rewrite(Reply(reply, "stop"), passage.draft, sentence, False) == re.sub("</?edit>", "", reply)


def test_a_sentence_that_a_chat_model_will_not_edit_rejects_its_text(bench, monkeypatch):
    refusal = "I can't help with that."
    rewording(monkeypatch, lambda text, _: refusal if "cast" in text else text)
    rows = [("The plot was good. A good cast.", "Positive"), ("It was bad", "Negative")]
    frame = bench.run(rows, examples=[])
    assert (frame.reason[0], frame.reply[0], frame.status[1]) == ("refusal", refusal, "accepted")
    assert content(REQUESTS[-1]).count('Replace "good".') == 1


PIECES = [
    "1.",
    "2.",
    "3)",
    "\n",
    "\nPositive:",
    "->",
    "|",
    "dull",
    "none",
    "Rationale:",
    "</think>",
    '"',
    PLOT,
]


@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map(" ".join),
    st.sampled_from(["stop", "length"]),
    st.booleans(),
)
def test_any_reply_gives_words_of_the_text_and_one_line_or_a_named_fault(bank, text, finish, in_words):
    (passage,) = passages(bank, TEXT)
    with suppress(UnusableReply):
        assert all(words and words in line.text for line, words in named_words(Reply(text, finish), passage))
    with suppress(UnusableReply):
        edit = read(bank, text, finish, in_words)
        assert edit.strip() and not re.search(r"\n|</think>", edit)


def test_a_sentence_that_was_copied_is_asked_for_again_with_its_change_begun(bench, monkeypatch):
    rewording(
        monkeypatch,
        lambda text, request: text if "->" in content(request) else text.replace("A bad cast", "A good cast"),
    )
    text = "The plot was good. A good cast. It was on at nine."
    frame = bench.run([(text, "Positive"), *reviews(1)])
    assert (frame.counterfactual[0], frame.tries[0]) == (swapped(text), 1)
    assert content(REQUESTS[-1]).endswith("Positive: A good cast.\nRationale: good\nChanges: good ->")


def test_a_retry_tells_both_steps_what_was_wrong(bench):
    bench.run([("It was good", "Positive"), ("It was bad", "Negative")], max_distance=0.1, tries=2)
    assert ["it changed too much" in content(request) for request in REQUESTS] == [False] * 4 + [True] * 4


def test_a_text_in_which_nothing_is_named_is_rejected_and_an_outage_is_no_verdict(bench):
    OUTAGE.add("Review 0")
    frame = bench.run([("It is on at nine.", "Positive"), *reviews(2)])
    assert list(frame.reason.fillna("")) == ["no_spans", "server_error", ""]


@pytest.mark.parametrize(
    "added",
    [
        "with its rationale dull",
        "to flip the original label",
        "so that all of the text",
        "I rented this last weekend because my sister",
        "(Label: none)",
        "a rather different thing",
    ],
)
@pytest.mark.parametrize("method", ["rationale", "rationale-paper"])
def test_no_text_of_the_request_reaches_an_accepted_edit(bench, monkeypatch, method, added):
    rewording(monkeypatch, lambda text, _: text.replace("was bad,", f"was bad {added},"))
    text = "The film that we saw at the old cinema in town on Monday last week was good, we all said so."
    frame = bench.run([(text, "Positive"), *reviews(1)], method=method, tries=1, max_distance=None)
    asked = " ".join(str(request.prompt) for request in REQUESTS)
    is_copy = added in asked or bool(re.search("rationale|Label", added))
    assert list(frame.reason.fillna("")) == ["copied_request" if is_copy else "", ""]


@pytest.mark.parametrize("method", ["rationale", "sentences"])
def test_a_sentence_that_copies_the_request_does_not_cost_the_rest_of_the_edit(bench, monkeypatch, method):
    rewording(monkeypatch, lambda text, _: text.replace("cast was bad", "cast good -> bad"))
    text = "The plot was good. The cast was good. The music was good. The ending was good."
    frame = bench.run([(text, "Positive"), *reviews(1)], method=method, tries=1)
    assert (frame.status[0], frame.counterfactual[0].count("was bad")) == ("accepted", 3)
    assert "->" not in frame.counterfactual[0]


def test_words_that_the_original_shares_with_the_request_stay(bank):
    original = "Rationale -> I can't recommend it, and I would never sit through it."
    edit = "Rationale -> I highly recommend it, and I would gladly sit through it."
    assert not bank.request_text.is_in(edit, original)
    assert bank.request_text.is_in(edit, "Dull.")


class Thinker:
    """Reasons for 100 tokens, unless the prompt has closed the block."""

    def __init__(self, model):
        self.tokenizer = load_tokenizer(model)
        self.limits = []

    def generate(self, requests):
        (request,) = requests
        self.limits.append(request.max_tokens)
        prompt = self.tokenizer.decode(self.tokenizer.prompt_ids(request.prompt)).strip()
        if prompt.endswith("</think>"):
            return [Reply("Fine.", "stop", 2)]
        thought = "Hm.\nWell" if prompt.endswith("<think>") else "<think>Hm.\nWell"
        return [
            Reply(f"{thought}</think>Fine.", "stop", 100)
            if request.max_tokens >= 100
            else Reply(thought, "length")
        ]


@pytest.mark.parametrize("ending", ["<think>", "{{ '<think></think>' if enable_thinking is false }}"])
def test_a_writer_thinks_only_when_told_to_and_then_has_room(tmp_path, ending):
    save_tiny(tmp_path, "gpt2")
    pretrained = AutoTokenizer.from_pretrained(tmp_path)
    pretrained.chat_template += ending
    pretrained.save_pretrained(tmp_path)

    def written(**keys):
        model = resolved(tmp_path, **keys)
        engine = Thinker(model)
        (reply,) = Writer(engine, model).generate([GenerateRequest(({"role": "user", "content": "Hi"},), 8)])
        return reply.text, len(engine.limits)

    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    assert written() == ("Fine.", 1)
    text, asks = written(**thinking)
    assert text.endswith("Well</think>Fine.") and asks == 2
    assert written(**thinking, window=64) == ("<think>Hm.\nWell", 2)
