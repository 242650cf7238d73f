"""The models on which whole programs are timed, with random weights. They need torchvision, timm and transformers.

`build(name)` gives a model and a function from a size to its arguments. A run at a fixed size uses the last of
`SIZES[name]`, and one with changing sizes draws from all of them. Inference is in bf16, on contiguous inputs.
"""

from collections.abc import Callable
from typing import Any

SIZES = {
    # Images.
    "resnet50": range(1, 33),
    "convnext_tiny": range(1, 33),
    "efficientnet_b0": range(1, 33),
    # Clips, frames and samples.
    "r3d_18": range(1, 9),
    "hifigan": range(110, 501, 10),
    "wav2vec2": range(43_000, 160_001, 3_000),
    # Tokens.
    "bert": range(11, 129, 3),
    "gpt2": range(22, 257, 6),
    "llama": range(1, 17),
}
# Those whose training step is timed: in fp32 under bf16 autocast, with SGD.
TRAINED = ("resnet50", "mobilenetv2_100", "convnext_tiny", "efficientnet_b0")
TRAINING_BATCH = 128


def build(name: str) -> tuple[Any, Callable[[int], Any]]:
    """Call both under `torch.device("cuda")`, and convert floating-point inputs along with the model."""
    import timm
    import torch
    import torchvision.models as vision
    import transformers as hf

    if name == "r3d_18":
        return vision.video.r3d_18(), lambda n: torch.randn(n, 3, 16, 112, 112)
    if name == "hifigan":
        return hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(initializer_range=0.03)), lambda n: torch.randn(4, n, 80)
    if name == "wav2vec2":
        return hf.Wav2Vec2Model(hf.Wav2Vec2Config()), lambda n: torch.randn(4, n)
    if name == "bert":
        return hf.BertModel(hf.BertConfig()), lambda n: torch.randint(20_000, (8, n))
    if name == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), lambda n: torch.randint(20_000, (4, n))
    if name == "llama":
        config = hf.LlamaConfig(
            hidden_size=4096,
            intermediate_size=14336,
            num_hidden_layers=6,
            num_attention_heads=32,
            num_key_value_heads=8,
            vocab_size=128256,
            use_cache=False,
        )
        return hf.LlamaForCausalLM(config), lambda n: torch.randint(20_000, (1, n))
    return vision.resnet50() if name == "resnet50" else timm.create_model(name), lambda n: torch.randn(n, 3, 224, 224)
