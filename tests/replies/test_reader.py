"""A reply's reasoning, its answer, and the label in that. The replies are model-written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrast_icl import GenerateRequest, Reply
from contrast_icl.replies.labels import find_label
from contrast_icl.replies.reader import cut_at_stop, read_reply, read_reply_to
from contrast_icl.replies.reasoning import CLOSING_TAGS

LABELS = (" Negative", " Positive")
LETTERS = tuple("ABCDEFGHI")
PROSE = st.text("ab \n.", max_size=12)


@given(st.sampled_from(list(CLOSING_TAGS.items())), PROSE, PROSE)
def test_reasoning_is_never_the_answer_and_stops_nothing(tags, thought, rest):
    opening, closing = tags
    text = f"{opening}{thought}{closing}\n\nParis"
    request = GenerateRequest("The capital of France?", 8, stop=("\n", "b"))
    assert cut_at_stop(Reply(f"{text}\n{rest}", "length"), request) == Reply(text, "stop")
    assert read_reply(Reply(text, "stop")) == (text.removesuffix("Paris"), "Paris", None)
    assert read_reply(Reply(text.removeprefix(opening), "stop"), closing).answer == "Paris"
    for unclosed in (
        read_reply(Reply(opening + thought, "length")),
        read_reply(Reply(thought, "stop"), closing),
    ):
        assert (unclosed.answer, unclosed.fault) == ("", "unclosed_reasoning")


@given(st.sampled_from(list(CLOSING_TAGS.items())), st.integers(0, 1), PROSE)
def test_a_tag_that_is_repeated_from_the_question_stays_text(tags, which, thought):
    said = f" It prints {tags[which]} first."
    request = GenerateRequest(f"Q: Why does my log show {tags[which]}?\nA:", 8, stop=("\n",))
    for reasoning in ("", f"{tags[0]}{thought}{tags[1]}"):
        reply = cut_at_stop(Reply(f"{reasoning}{said}\nQ: And then?", "length"), request)
        reading = read_reply_to(request, reply)
        assert (reading.reasoning.strip(), reading.answer.strip()) == (reasoning, said.strip())
        assert reading.fault is None


@given(
    st.lists(st.sampled_from([*CLOSING_TAGS, *CLOSING_TAGS.values(), "\n"]) | st.text(max_size=4)).map(
        "".join
    )
)
def test_any_text_is_split_whole_and_has_an_answer_or_a_reason(text):
    reading = read_reply(Reply(text, "stop"))
    assert reading.reasoning + reading.answer == text
    assert bool(reading.answer.strip()) != bool(reading.fault)
    assert find_label(text, LETTERS) in (None, *range(len(LETTERS)))


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("positive", 1),
        ("**Sentiment:** _NEGATIVE_.", 0),
        ('{"label": "Positive"}', 1),
        ("Let me see.\n\nThe review is negative.", 0),
        ("Positive. The negative remarks are ironic.", 1),
        ("Sentiment: Negative (despite a positive start)", 0),
        ("It is not negative but positive.", 1),
        ("More negative than positive.", 0),
        ("This isn't a positive review.", None),
        ("Neither positive nor negative.", None),
        ("Positive or Negative?", None),
        ("Positive, negative", None),
        ("Positively awful", None),
        ("", None),
        ("At first sight this could seem positive, but...\nSentiment: Negative", 0),
        ("At first sight this could seem positive, but", None),
        ("The tone sounds positive, but the writer left early.", None),
        ("There are positive words and negative words.", None),
        ("1. Positive words: fine.\n2. Negative words: dull, slow.\n\n**Final answer:** Negative", 0),
        ("Positive: the cast.\nNegative: the plot.", None),
        ("Positive.\nWait, it is sarcastic. The answer is Negative.", 0),
        ("The acting is positive. The plot is negative. Overall, the sentiment is negative.", 0),
        ("Negative\n\nSentence: A fine film.\nSentiment: Positive", 0),
        ('The sentiment of the sentence "A positive bore" is negative.', 0),
        ("Positive\n\nExplanation: nothing negative is said.", 1),
        ("Service is overloaded", None),
        ("Sentiment: Neutral\nIt has one positive word.", None),
        ("There is nothing positive here.", None),
        ("It lacks positive emotion.", None),
        ("No positive words, so the sentiment is negative.", 0),
        ("This is a very positive review.", 1),
        ("The sentence expresses a clearly negative opinion of the film.", 0),
        ("I would classify it as positive, given the praise.", 1),
        ("Mostly negative", 0),
        ("Error: 'max_tokens' must be a positive integer.", None),
        ("As an AI, I aim to stay positive and helpful. Please provide a sentence.", None),
        ("I'm sorry, I can't help. Let's keep things positive!", None),
        ("Unfavourable. The only positive is the music.", None),
        ("**Positive aspects:** the cast.\n**Overall:** the reviewer disliked the film.", None),
        ("The review is anything but positive.", None),
        ("Less positive than negative", None),
        ("- [ ] Positive\n- [x] Negative", 0),
        ("~~Positive~~ Negative", 0),
        ('{"reasoning":"The answer is positive at first","sentiment":"Negative"}', 0),
        ('{"positive": false, "negative": true}', 0),
    ],
)
def test_written_labels(text, answer):
    assert find_label(text, LABELS) == answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Positive", 1),
        ("Positive. The writer praises the", 1),
        ("Positive words such as fine appear, and", None),
        ("Positive, at first, but the", None),
        ("The review opens on a positive note. Then the", None),
    ],
)
def test_a_cut_reply_counts_only_if_it_opened_with_its_label(text, answer):
    assert find_label(text, LABELS, is_cut=True) == answer


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("A fern is a plant.\nSo the answer is C.", "C"),
        ("I need to compare them.\nThe answer is C.", "C"),
        ("A good choice is B.", "B"),
        ("b", "B"),
        ("(c) light", "C"),
        ("B. A pear", "B"),
        ("A: B", "B"),
        ("The answer is A because ferns need it.", "A"),
        ("The correct answer is **A. salt**", "A"),
        ("A is wrong. B is correct.", "B"),
        ("A. salt: no.\nB. noise: no.\nC. light: yes.\nAnswer: C", "C"),
        ("A. salt\nB. noise\nC. light", None),
        ("A fern is a plant.", None),
        ("It needs vitamin D.", None),
        ("I don't know.", None),
        ("A or B", None),
    ],
)
def test_written_letters(text, letter):
    assert find_label(text, LETTERS) == (letter and LETTERS.index(letter))


@pytest.mark.parametrize(
    ("text", "labels", "answer"),
    [
        ("Very good.", ("good", "very good"), 1),
        ("not_entailment", ("entailment", "not_entailment"), 1),
        ("It is not spam", ("spam", "not spam"), 1),
        ("It is a B", ("A", "B"), 1),
        ("10", ("1", "10"), 1),
        ("C++", ("C", "C++"), 1),
        ("这是正面的", ("负面", "正面"), 1),
        ("No, it names none.", ("Yes", "No"), 1),
        ("There is no doubt. Yes.", ("Yes", "No"), 0),
        ("No idea.", ("Yes", "No"), None),
        ("Spam: No", ("spam", "ham"), None),
        ('{"spam": false}', ("spam", "ham"), None),
        ("This message is unlikely to be spam.", ("spam", "ham"), None),
        ("This article is about sports.", ("sports", "world"), 0),
        ("Let me go through it: this is Rust.", ("C++", "Go"), None),
    ],
)
def test_written_answers_under_awkward_labels(text, labels, answer):
    assert find_label(text, labels) == answer


@given(st.lists(st.text("abé-+(", min_size=1, max_size=5), min_size=2, max_size=5, unique=True), st.data())
def test_a_label_written_alone_is_the_answer(labels, data):
    index = data.draw(st.integers(0, len(labels) - 1))
    assert find_label(f" {labels[index]}\n", labels) == index


@settings(max_examples=600)
@given(
    st.sampled_from([LABELS, LETTERS, ("Yes", "No"), ("card", "card arrival"), ("1", "2", "10")]).flatmap(
        st.permutations
    ),
    st.sampled_from(
        [
            "{0}",
            "Answer: {0}",
            "The answer is {0}.",
            "It could be {1}, but no.\nLabel: {0}",
            "Not {1}.\nSo the answer is {0}",
        ]
    ),
    st.sampled_from(
        ["{}", "**{}**", "_{}_", "`{}`", '"{}"', "\u201c{}\u201d", "({})", "<b>{}</b>", "\\boxed{{{}}}"]
    ),
    st.sampled_from([str, str.upper, str.lower]),
    st.sampled_from([" ", "  ", "\u00a0", "\t"]),
)
def test_markup_case_and_spacing_never_change_the_label(labels, form, markup, case, space):
    text = form.format(*(markup.format(label.strip()) for label in labels[:2]))
    in_order = sorted(labels)
    assert find_label(space + case(text).replace(" ", space), in_order) == in_order.index(labels[0])
