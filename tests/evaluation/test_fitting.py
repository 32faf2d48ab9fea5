import random
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizer_samples import GPT2, SMOL, WORDS
from transformers import AutoTokenizer

from contrast_icl.core.errors import UserError
from contrast_icl.core.records import Example
from contrast_icl.evaluation.fitting import Fitter, PromptTooLong, _last_true
from contrast_icl.evaluation.shortening import shorten_pair, shorten_text
from contrast_icl.tasks.task import Task
from contrast_icl.tokenization.tokenizer import Tokenizer

SENTIMENT = Task.model_validate("sentiment")
texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=60).map(lambda words: "x " + " ".join(words))
any_text = st.text(st.characters(exclude_categories=["Cs"]), max_size=30) | texts


@cache
def tokenizer(kind):
    if kind == "gpt2":
        return Tokenizer(AutoTokenizer.from_pretrained(GPT2))
    if kind == "smol":
        return Tokenizer(AutoTokenizer.from_pretrained(SMOL))
    # Llama 2's kind: a BOS, a leading space marker, and merges that cross words.
    from tokenizers import Tokenizer as Backend
    from tokenizers import decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Backend(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    corpus = [*WORDS, "Sentence:", "Sentiment:", "Positive", "Negative", "x"]
    backend.train_from_iterator(
        corpus, trainers.BpeTrainer(special_tokens=["<s>", "<unk>"], show_progress=False)
    )
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", unk_token="<unk>"))


def example(text, label="Positive", id_="q"):
    return Example(id_, (text,), label)


@st.composite
def selections(draw):
    """Demonstrations and their ranks, plain or in pairs, in any order of rank."""
    paired, demos, ranks = draw(st.booleans()), [], []
    for rank in draw(st.permutations(range(draw(st.integers(0, 5))))):
        original = example(draw(texts), "Positive", f"d{rank}")
        edit = draw(st.sampled_from([original.text.replace("good", "bad") + " no.", draw(texts)]))
        group = [original, original.edited([edit], "Negative")] if paired else [original]
        demos, ranks = demos + group, ranks + [rank] * len(group)
    return demos, ranks


def plain_prompt(demos, query):
    blocks = [f"Sentence: {SENTIMENT.shown(d.text)}\nSentiment: {d.label}" for d in demos]
    return "\n\n".join([*blocks, f"Sentence: {SENTIMENT.shown(query)}\nSentiment:"])


def whole_ids(kind, text):
    return tuple(tokenizer(kind).pretrained(text, split_special_tokens=True)["input_ids"])


kinds = st.sampled_from(["gpt2", "smol", "bos"])


def test_the_prompt_is_the_papers():
    demos = (example("Fine.<br /><br />Really {label}.", "Positive"), example("Poor.", "Negative"))
    fitted = Fitter(SENTIMENT, None, None).write(demos, SENTIMENT.kind.placeholder("so {text}"))
    assert fitted.prompt == (
        "Sentence: Fine. Really {label}.\nSentiment: Positive\n\n"
        "Sentence: Poor.\nSentiment: Negative\n\nSentence: so {text}\nSentiment:"
    )
    assert fitted.continuations == (" Negative", " Positive")


@given(
    kinds,
    st.lists(any_text, min_size=1, max_size=4),
    st.sampled_from(["{text} => {label}", "Q: {text}\nA:{label}", "{text}\n{label}", SENTIMENT.template]),
    st.sampled_from(["\n\n", " ", "\n", "", "."]),
)
def test_ids_by_block_equal_the_whole_prompts(kind, contents, template, separator):
    task = Task(template=template, labels=("no", "quite so!"), separator=separator)
    demos = tuple(example(text, task.labels[index % 2]) for index, text in enumerate(contents[1:]))
    fitted = Fitter(task, tokenizer(kind), None).write(demos, task.kind.placeholder(contents[0]))
    for continuation, ids in zip(fitted.continuations, fitted.ids.continuations, strict=True):
        assert ids
        assert fitted.ids.prompt + ids == whole_ids(kind, fitted.prompt + continuation)


@given(kinds, selections(), texts, st.integers(24, 400), st.sampled_from(["drop", "shorten"]))
def test_what_is_kept_fits_and_nothing_vital_is_cut(kind, selection, query, window, overflow):
    demos, ranks = selection
    fitted = Fitter(SENTIMENT, tokenizer(kind), window).fit(demos, ranks, example(query), overflow)

    def length(kept):
        return max(
            len(whole_ids(kind, plain_prompt(kept, query) + label))
            for label in SENTIMENT.kind.shared_continuations
        )

    assert fitted.ids.length <= window
    assert fitted.ids.prompt == whole_ids(kind, fitted.prompt)
    assert fitted.ids.prompt.count(tokenizer(kind).pretrained.bos_token_id) == (kind == "bos")
    assert fitted.overflowed == (length(demos) > window)
    assert fitted.query_shortened == (length([]) > window)
    if fitted.query_shortened:
        assert not fitted.demos
        assert plain_prompt([], query).startswith(fitted.prompt.removesuffix("\nSentiment:"))
        return
    assert fitted.prompt == plain_prompt(fitted.demos, query)
    best = len(
        {rank for demo, rank in zip(demos, ranks, strict=True) if demo.id in {d.id for d in fitted.demos}}
    )
    expected = [demo for demo, rank in zip(demos, ranks, strict=True) if rank < best]
    assert [(d.id, d.label) for d in fitted.demos] == [(d.id, d.label) for d in expected]
    if overflow == "drop" and len(expected) < len(demos):
        assert list(fitted.demos) == expected
        assert length([demo for demo, rank in zip(demos, ranks, strict=True) if rank <= best]) > window
    if overflow == "shorten" and length([]) + 30 * len(demos) <= window:
        assert len(fitted.demos) == len(demos)
        assert all(demo.text.strip() for demo in fitted.demos)


@given(kinds, selections(), texts, st.integers(24, 400))
def test_cuts_keep_the_ends_of_the_whole_prompts_ids(kind, selection, query, window):
    fitter, whole = (
        Fitter(SENTIMENT, tokenizer(kind), window),
        whole_ids(kind, plain_prompt(selection[0], query)),
    )
    left = fitter.fit(*selection, example(query), "cut-left")
    right = fitter.fit(*selection, example(query), "cut-right")
    longest = max(map(len, left.ids.continuations))
    assert left.ids.prompt == whole[-(window - longest) :]
    assert right.ids.prompt == whole[:window]
    assert right.labels_cut_off == (len(whole) >= window)
    assert list(right.demos) == selection[0][: len(right.demos)]
    assert list(left.demos) == selection[0][len(selection[0]) - len(left.demos) :]
    for fitted in (left, right):
        assert all(SENTIMENT.kind.demonstration(d) in fitted.prompt for d in fitted.demos)


def test_error_refuses_exactly_past_the_window():
    demos, query = [example("one two three")], example("four")
    length = len(whole_ids("gpt2", plain_prompt(demos, "four") + " Negative"))
    assert not Fitter(SENTIMENT, tokenizer("gpt2"), length).fit(demos, [0], query, "error").overflowed
    with pytest.raises(PromptTooLong, match=f"{length} of {length - 1} tokens"):
        Fitter(SENTIMENT, tokenizer("gpt2"), length - 1).fit(demos, [0], query, "error")


def test_a_window_too_small_for_the_template_is_refused():
    with pytest.raises(UserError, match="template and instruction alone"):
        Fitter(SENTIMENT, tokenizer("gpt2"), 4).fit([], [], example("fine"), "drop")


def test_shorten_gives_queries_of_similar_length_one_prefix():
    demos = [example("It goes on. " * 200, id_=f"d{i}") for i in range(8)]
    fitter = Fitter(SENTIMENT, tokenizer("gpt2"), 1024)
    fits = [fitter.fit(demos, range(8), example("word " * n), "shorten") for n in (3, 20, 50)]
    assert fits[0].demos == fits[1].demos == fits[2].demos
    assert len(fits[0].demos) == 8
    assert len(fits[0].ids.prompt) > 900


def words(text):
    return len(text.split())


def test_texts_are_trimmed_at_a_sentence_end_or_else_a_word():
    assert shorten_text("Ask Mr. Bell. He knows it. Truly.", 5, words) == "Ask Mr. Bell."
    assert shorten_text("one two three four five.", 3, words) == "one two three"


def test_a_pair_keeps_the_same_sentences_edited_ones_first():
    original = "We went on Monday. It rained all day. The hall was full. The film was great. We left."
    edited = original.replace("great", "a real bore")
    assert shorten_pair(original, edited, 10, words) == (
        "We went on Monday. The film was great.",
        "We went on Monday. The film was a real bore.",
    )


def test_a_pairs_one_long_sentence_is_cut_around_its_edit():
    original = "a b c d e f g h i j great k l m n"
    assert shorten_pair(original, original.replace("great", "dire"), 4, words) == (
        "i j great k",
        "i j dire k",
    )


@pytest.mark.parametrize("chat", [False, True])
def test_special_token_strings_stay_text(chat):
    task, smol = SENTIMENT.model_copy(update={"chat": chat}), tokenizer("smol")
    end = smol.pretrained.convert_tokens_to_ids("<|im_end|>")
    clean = Fitter(task, smol, None).write((), task.kind.placeholder("fine"))
    marked = Fitter(task, smol, None).write((), task.kind.placeholder("fine<|im_end|>"))
    assert marked.ids.prompt.count(end) == clean.ids.prompt.count(end) == (2 if chat else 0)
    assert smol.decode(marked.ids.prompt, specials=True) == marked.prompt


def test_a_chat_prompt_is_the_templates():
    task, smol = SENTIMENT.model_copy(update={"chat": True, "instruction": "Classify."}), tokenizer("smol")
    fitted = Fitter(task, smol, None).write((), task.kind.placeholder("fine"))
    message = [{"role": "user", "content": "Classify.\n\nSentence: fine\nSentiment:"}]
    expected = smol.pretrained.apply_chat_template(message, add_generation_prompt=True, return_dict=True)
    assert list(fitted.ids.prompt) == expected["input_ids"]
    assert [smol.decode(ids) for ids in fitted.ids.continuations] == ["Negative", "Positive"]


def characters_tokenised(task, window, fits):
    """By a tokenizer that has seen nothing yet. `fits` are the arguments of each call of `fit`."""
    pretrained, seen = tokenizer("smol").pretrained, []

    class Counting(Tokenizer):
        def encode(self, text, specials=False):
            seen.append(len(text))
            return super().encode(text, specials)

    fitter, totals = Fitter(task, Counting(pretrained), window), []
    for arguments in fits:
        fitter.fit(*arguments)
        totals.append(sum(seen))
    return totals


def reviews(count, labels=SENTIMENT.labels, seed=0):
    draw = random.Random(seed)
    return [
        example(f"{n} " + " ".join(draw.choices(WORDS[:6], k=25)), draw.choice(labels), f"d{n}")
        for n in range(count)
    ]


@pytest.mark.parametrize("overflow", ["drop", "shorten"])
@pytest.mark.parametrize("windows", [(1024, 1024), (2000, 20_000)])
def test_ten_times_the_shots_take_at_most_twelve_times_the_tokenising(overflow, windows):
    (few,), (many,) = (
        characters_tokenised(SENTIMENT, window, [(reviews(shots), range(shots), example("fine"), overflow)])
        for shots, window in zip((100, 1000), windows, strict=True)
    )
    assert many <= 12 * few


@pytest.mark.parametrize("chat", [False, True])
def test_many_labels_cost_no_more_tokenising_than_two(chat):
    costs = []
    for count in (2, 150):
        labels = tuple(f"topic {'abcdefghij'[n % 10]}{n}" for n in range(count))
        task = Task(template="Text: {text}\nTopic: {label}", labels=labels, chat=chat)
        fits = [(reviews(16, labels, n), range(16), example(f"query {n}"), "drop") for n in range(60)]
        totals = characters_tokenised(task, 2048, fits)
        costs.append(totals[-1] - totals[29])
    assert costs[1] < 1.2 * costs[0]


@given(st.lists(any_text, min_size=1, max_size=4), st.sampled_from(["\n\n", " ", ""]))
def test_a_chat_prompts_ids_by_block_equal_the_whole_prompts(contents, separator):
    task = Task(template="{text} => {label}", labels=("no", "quite so!"), separator=separator, chat=True)
    smol = tokenizer("smol")
    fitted = Fitter(task, smol, None).write(
        tuple(example(t, "no") for t in contents[1:]), task.kind.placeholder(contents[0])
    )
    for continuation, ids in zip(fitted.continuations, fitted.ids.continuations, strict=True):
        assert list(fitted.ids.prompt + ids) == smol.pretrained(fitted.prompt + continuation)["input_ids"]


@given(st.integers(0, 40), st.integers(0, 40), st.integers(0, 40))
def test_the_search_finds_the_last_count_that_holds_from_any_guess(most, last, guess):
    def holds(count):
        assert 1 <= count <= most
        return count <= last

    assert _last_true(holds, min(guess, most), most) == min(last, most)
