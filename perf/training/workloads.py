"""Models with random weights. Each step draws its shapes from a seed, and returns a loss."""

import inspect
import random
from collections.abc import Callable

import torch
from transformers import (
    AutoModelForCausalLM,
    DynamicCache,
    LlamaConfig,
    LlamaForCausalLM,
    ResNetConfig,
    ResNetForImageClassification,
)

Step = Callable[[random.Random], torch.Tensor]

_VOCABULARY = 32_000


def _llama() -> LlamaForCausalLM:
    """535 million parameters."""
    config = LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=2048,
        intermediate_size=5504,
        num_hidden_layers=8,
        num_attention_heads=16,
    )
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(_VOCABULARY, (batch, length), device="cuda")


def _causal_mask(queries: int, keys: int) -> torch.Tensor:
    """Without a ready mask the model branches on values, which the simulator never computes."""
    return torch.ones(1, 1, queries, keys, dtype=torch.bool, device="cuda").tril(keys - queries)


def _descend(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def llama() -> Step:
    """Fine-tunes every weight with AdamW, on four sequences of 128 to 1,536 tokens."""
    model = _llama()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step(shapes: random.Random) -> torch.Tensor:
        length = shapes.randrange(128, 1537, 8)
        tokens, mask = _tokens(4, length), _causal_mask(length, length)
        loss = model(tokens, attention_mask=mask, labels=tokens, use_cache=False).loss
        return _descend(loss, optimizer)

    return step


def resnet() -> Step:
    """Trains ResNet-50 on 24 images of 160 to 448 pixels a side."""
    with torch.device("cuda"):
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step(shapes: random.Random) -> torch.Tensor:
        side = shapes.randrange(160, 449, 32)
        images = torch.randn(24, 3, side, side, device="cuda")
        labels = torch.randint(1000, (24,), device="cuda")
        return _descend(model(images, labels=labels).loss, optimizer)

    return step


def generation() -> Step:
    """Three streams each read up to 12 prompts of up to 1,536 tokens, and add four tokens."""
    model = _llama().eval()
    streams = [torch.cuda.Stream() for _ in range(3)]
    renamed = "cache" in inspect.signature(model.forward).parameters  # Midway through version 5.

    def surprise_of_answer(batch: int, length: int) -> torch.Tensor:
        tokens, surprises = _tokens(batch, length), []
        cache = {"cache" if renamed else "past_key_values": DynamicCache()}
        for keys in range(length, length + 4):
            mask = _causal_mask(tokens.shape[1], keys)
            logits = model(tokens, attention_mask=mask, logits_to_keep=1, **cache).logits
            best, tokens = logits.float().log_softmax(-1).max(-1)
            surprises.append(-best)
        return torch.cat(surprises).mean()

    def step(shapes: random.Random) -> torch.Tensor:
        main, surprises = torch.cuda.current_stream(), []
        for stream in streams:
            stream.wait_stream(main)
            with torch.no_grad(), torch.cuda.stream(stream):
                batch, length = shapes.randint(1, 12), shapes.randrange(64, 1537, 8)
                surprises.append(surprise_of_answer(batch, length))
        for stream, surprise in zip(streams, surprises, strict=True):
            main.wait_stream(stream)
            surprise.record_stream(main)
        return torch.stack(surprises).mean()

    return step
