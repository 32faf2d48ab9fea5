"""Tokenizers to test with, and words that are hard on them."""

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [
    "good",
    "bad",
    "film",
    "A",
    "plot.",
    "end!",
    "naïve",
    "日本語",
    "{text}",
    "<br />",
    "\n",
    "12345",
    "it's",
    ",",
]
