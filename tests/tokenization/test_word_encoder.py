from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizer_samples import GPT2, SMOL, WORDS
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

from contrast_icl.tokenization.word_encoder import word_encoder

PIECES = [*WORDS, " ", " ", " ", "  ", "\t", "\xa0", "\u0301", "\x1c", "▁", "Ġ", "'s", "<|endoftext|>", "<m>"]
SINGLE_WORDS = [*" ".join(WORDS).split(), "a"]
texts = st.lists(st.sampled_from(PIECES) | st.text(st.characters(exclude_categories=["Cs"]), max_size=3))


def trained(corpus):
    """LLaMA's kind: a space marker before the text, and no split into words."""
    backend = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    backend.train_from_iterator(corpus, trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False))
    return backend


def encoders(backend):
    def whole(text):
        return tuple(backend.encode(text, add_special_tokens=False).ids)

    return word_encoder(backend, whole), whole


@cache
def encoders_of(name):
    if name != "llama":
        return encoders(AutoTokenizer.from_pretrained(name).backend_tokenizer)
    backend = trained(SINGLE_WORDS)
    backend.add_tokens([AddedToken("<m>", lstrip=True, rstrip=True)])
    return encoders(backend)


@pytest.mark.parametrize("name", [GPT2, SMOL, "llama"])
@given(texts)
def test_words_give_the_ids_of_the_whole_text(name, pieces):
    by_words, whole = encoders_of(name)
    text = "".join(pieces) + "x y"
    has_added_token = ("<m>" if name == "llama" else "<|endoftext|>") in text
    assert by_words.encode(text) == (None if has_added_token else whole(text))


def test_a_tokenizer_whose_words_depend_on_each_other_is_left_alone():
    assert encoders(trained(SINGLE_WORDS))[0] is not None
    assert encoders(trained([*SINGLE_WORDS, "good film"]))[0] is None
    backend = trained(SINGLE_WORDS)
    backend.normalizer = normalizers.Replace(Regex(r"\d \d"), "A")
    assert encoders(backend)[0] is None
