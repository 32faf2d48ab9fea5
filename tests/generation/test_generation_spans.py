from itertools import pairwise

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scripted_editor import REQUESTS, Bench, content, swapped

from contrast_icl import Reply, Score
from contrast_icl.core.text import sentence_spans
from contrast_icl.generation.attempts import words
from contrast_icl.generation.methods.phrases import MarkedPhrase, cuts, phrase_spans, spliced
from contrast_icl.generation.methods.span_prompts import replacement
from contrast_icl.generation.replies import UnusableReply

EVEN = Score((-1.0, -1.0, -1.0))
PIECES = ["word", "but", "and", "Dr.", "end.", "so,", "...", "(", "<br /><br />", "\n", "--", "\u0085", "[x]"]


@given(st.lists(st.sampled_from(PIECES), max_size=90).map(" ".join))
def test_phrases_are_in_order_and_hold_every_word(text):
    spans = [span for sentence in sentence_spans(text) for span in phrase_spans(text, sentence)]
    assert all(left[1] <= right[0] for left, right in pairwise(spans))
    phrases = [text[start:end] for start, end in spans]
    assert all(phrase == phrase.strip() and 0 < len(phrase.split()) <= 32 for phrase in phrases)
    assert " ".join(phrases).count("word") == text.count("word")


def test_only_the_causal_words_are_decoded_and_the_rest_stays_byte_for_byte(tmp_path):
    text = (
        "We saw it  [twice] in June.<br /><br />The cast is good, and the {score} is good too!\u0085 THE END"
    )
    frame = Bench(tmp_path).run([(text, "Positive"), ("It was bad", "Negative")], method="spans")
    assert frame.counterfactual[0] == text.replace("good", "bad")
    assert (frame.rationale[0], frame.tokens_generated[0]) == ("good | good", 4)
    assert content(REQUESTS[0]).endswith("Positive: The cast is [good]\nNegative: The cast is [")


def test_a_sentence_that_cannot_be_turned_is_left_out_unless_too_much_would_go(tmp_path, monkeypatch):
    def stubborn(_, request):
        line = content(request).rpartition("\n\n")[2]
        marked = line.partition("[")[2].partition("]")[0]
        return Reply(marked if "Still" in line else swapped(marked), "stop", 2)

    monkeypatch.setattr("scripted_editor.Editor._continuation", stubborn)
    long = "We saw it twice in June. The cast is good. Still good.<br /><br />That is all I have to say."
    rows = [(long, "Positive"), ("It was bad. Still bad.", "Negative")]
    frame = Bench(tmp_path).run(rows, method="spans", judge="none", tries=1)
    assert list(frame.counterfactual) == [
        "We saw it twice in June. The cast is bad.<br /><br />That is all I have to say.",
        "It was good. Still bad.",
    ]


@given(st.lists(st.sampled_from(PIECES), max_size=60).map(" ".join), st.data())
def test_cuts_take_their_sentences_and_no_other(text, data):
    sentences = sentence_spans(text)
    assume(sentences)
    kept = sorted(data.draw(st.sets(st.sampled_from(sentences), min_size=1)))
    left = spliced(text, dict.fromkeys(cuts(text, {*sentences} - {*kept}), ""))
    assert words(left) == [word for start, end in kept for word in words(text[start:end])]


@pytest.mark.parametrize("text", ["Title\nBad one.  Next.", "Title.  Bad one.\nNext."])
def test_a_cut_keeps_a_line_break_on_either_side(text):
    assert "\nNext." in spliced(text, dict.fromkeys(cuts(text, {sentence_spans(text)[1]}), ""))


def test_a_task_of_several_fields_shows_the_others_and_uses_its_own_examples(tmp_path, monkeypatch):
    monkeypatch.setattr("scripted_editor.Editor.score", lambda _, requests: [EVEN] * len(requests))
    rows = [
        ("A dog runs.", "The dog is good.", label) for label in ("entailment", "neutral", "contradiction")
    ]
    job = {"task": "nli", "columns": ("premise", "hypothesis", "label")}
    Bench(tmp_path).run(rows, job=job, method="spans", tries=1)
    asked = content(REQUESTS[0])
    assert "Premise: A boy kicks a ball in a park.\nentailment: A boy is [outdoors]." in asked
    assert "\n\nPremise: A dog runs.\nentailment: " in asked


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("great", "It is a great film, really."),
        ("awesome film", "It is an awesome film, really."),
        ("Positive: It is a [lovely] film", "It is a lovely film, really."),
        ('<think>Hm\n[no]</think>\n"fine"\nI hope that helps.', "It is a fine film, really."),
    ],
)
def test_a_reply_is_fitted_into_its_phrase(written, expected):
    assert (
        "".join(replacement(Reply(written, "stop"), MarkedPhrase("It is a ", "dull", " film, really.")))
        == expected
    )


@pytest.mark.parametrize(
    ("written", "reason"),
    [("Dull", "unchanged"), ("]", "empty"), ("dull. In truth I loved it all", "too_distant")],
)
def test_a_reply_that_is_no_replacement_is_discarded(written, reason):
    with pytest.raises(UnusableReply, match=reason):
        replacement(Reply(written, "stop"), MarkedPhrase("It is a ", "dull", " film."))


def test_a_negation_is_marked_with_the_word_that_follows():
    assert MarkedPhrase.of("There is not a spark here.", 2, 3).completed().words == "not a spark"
