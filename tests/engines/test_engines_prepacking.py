import pytest
import torch
from tiny_models import by_ids, engine_for, save_tiny
from transformers import AutoConfig, AutoModelForSequenceClassification

from contrast_icl.engines import prepacking

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch lacks oneDNN")
NARROW = {"bart": {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}}


def linear_layers(network):
    return sum(type(module) is torch.nn.Linear for module in network.modules())


@pytest.mark.parametrize("model_type", sorted(prepacking.ENCODERS))
def test_an_encoder_gives_the_same_logits_without_its_plain_weights(model_type):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
    config = AutoConfig.for_model(model_type, **shape, **NARROW.get(model_type, {}))
    torch.manual_seed(0)
    network = AutoModelForSequenceClassification.from_config(config).eval().requires_grad_(False)
    ids = torch.tensor([[0, 7, 8, 9, 2], [0, 30, 4, 11, 2]])
    expected = network(input_ids=ids).logits
    prepacking.prepack_encoder(network)
    assert not linear_layers(network)
    assert torch.allclose(network(input_ids=ids).logits, expected, atol=1e-6)


def test_layers_stay_in_float16_and_where_torch_lacks_the_operations(monkeypatch):
    half, single = (torch.nn.Sequential(torch.nn.Linear(4, 3, dtype=t)) for t in (torch.float16, torch.float))
    prepacking.prepack(half)
    monkeypatch.setattr(prepacking, "_is_supported", prepacking._is_supported.__wrapped__)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    prepacking.prepack(single)
    assert (linear_layers(half), linear_layers(single)) == (1, 1)


def test_bfloat16_without_the_hardware_gives_what_torchs_emulation_gives(monkeypatch):
    torch.manual_seed(0)
    layer, x = torch.nn.Sequential(torch.nn.Linear(64, 8)).bfloat16(), torch.randn(5, 64).bfloat16()
    expected = layer(x)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    prepacking.prepack(layer)
    assert not linear_layers(layer)
    torch.testing.assert_close(layer(x), expected)


def test_the_last_layers_projection_still_sees_only_the_rows_that_are_read(tmp_path):
    save_tiny(tmp_path, "llama")
    engine, rows = engine_for(tmp_path, gpus=0), []
    projection = engine._network.model.layers[-1].self_attn.o_proj
    projection.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[1]))
    engine.score([by_ids(range(1, 30), [7], [8])])
    assert (linear_layers(engine._network), rows) == (0, [1])
