"""Small random models of real architectures, and the plain forward pass that engines are checked against."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from contrast_icl.core.engine import ScoreRequest, TokenIds
from contrast_icl.core.model import ModelSpec
from contrast_icl.engines import load_engine
from contrast_icl.jobs.config.models import resolve_model
from contrast_icl.workers.work import Hardware, Placement

WINDOW = 640
END = 256
GPUS = int(torch.cuda.is_available())
DEVICE = "cuda" if GPUS else "cpu"


def resolved(name, kind="language", **settings):
    return resolve_model(ModelSpec(name=str(name), **settings), kind, Hardware(cpus=2, has_vllm=True))


def placed(name, kind="language", **settings):
    """A model and its placement: on a GPU if there is one, and in float32 as the plain pass is."""
    # A share of the GPU, since a module's engine stays loaded while a test starts another.
    defaults = {"engine": "transformers", "dtype": "float32", "gpus": GPUS / 4}
    hardware = Hardware(cpus=2, gpus=GPUS, gpus_per_node=GPUS, has_vllm=True)
    model = resolve_model(ModelSpec(name=str(name), **defaults | settings), kind, hardware)
    return model, Placement(None, model.gpus)


def engine_for(name, **settings):
    return load_engine(*placed(name, **settings)).engine


def save_tiny(folder, model_type, **settings):
    """A model with a token for each byte. Returns it as transformers loads it, with eager attention."""
    vocabulary = {byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary | {"<end>": END}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}reply:"
    tokenizer.save_pretrained(folder / "tokenizer")
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    shape |= {"vocab_size": END + 1, "max_position_embeddings": WINDOW, "initializer_range": 0.3}
    shape |= {"bos_token_id": END, "eos_token_id": END, "pad_token_id": None}
    config = AutoConfig.for_model(model_type, **shape | settings)
    (folder / "tokenizer" / "config.json").write_text("{}")  # So that no architecture's own class loads it.
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return reference_model(folder)


def reference_model(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()


def by_ids(prompt, *labels):
    return ScoreRequest("", ("",) * len(labels), TokenIds(tuple(prompt), tuple(map(tuple, labels))))


@torch.inference_mode()
def plain_logprob(network, prompt, label):
    logits = network(torch.tensor([[*prompt, *label]]), use_cache=False).logits[0, len(prompt) - 1 : -1]
    return float(logits.log_softmax(-1)[range(len(label)), list(label)].sum())


def plain_scores(network, requests):
    return [plain_logprob(network, r.ids.prompt, label) for r in requests for label in r.ids.continuations]


@torch.inference_mode()
def plain_greedy(network, prompt, count, end=END):
    ids = list(prompt)
    while len(ids) < len(prompt) + count and (len(ids) == len(prompt) or ids[-1] != end):
        ids.append(int(network(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return ids[len(prompt) :]


def flat(scores):
    return [value for score in scores for value in score.logprobs]
