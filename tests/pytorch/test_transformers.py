"""A model of the transformers library generates the same tokens."""

import pytest
import torch
import transformers


@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_generation(cache):
    config = transformers.LlamaConfig(
        vocab_size=100,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    prompts = [torch.randint(100, (1, length)) for length in (5, 8)]

    def generate():
        settings = {"cache_implementation": cache, "do_sample": False, "disable_compile": True}
        return [model.generate(ids, max_length=16, **settings).tolist() for ids in prompts]

    wanted = generate()
    assert len(set(wanted[0][0][5:])) > 3
    model.forward = torch.compile(model.forward, backend="tilewright", options={"fallback": False})
    assert generate() == wanted
