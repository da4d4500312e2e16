"""Models with random weights. Each step draws its shapes from a seed, and returns a loss.

The sizes in the docstrings are those on an 80 GiB card.
"""

import inspect
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import (
    AttentionInterface,
    AutoModelForCausalLM,
    DynamicCache,
    LlamaConfig,
    LlamaForCausalLM,
    ResNetConfig,
    ResNetForImageClassification,
)

Step = Callable[[], torch.Tensor]

_FULL_SIZE_BYTES = 78 * 2**30  # What an 80 GiB card has free.

# Under a name of its own, attention gets no mask and is simply causal. To make a mask the model
# branches on values, which the simulator never computes.
AttentionInterface.register("causal", AttentionInterface()["sdpa"])


@dataclass(frozen=True)
class Job:
    device_bytes: int
    steps: int
    shapes: random.Random
    checkpointing: bool

    def scaled(self, count: int) -> int:
        """In proportion to the device."""
        return max(1, count * self.device_bytes // _FULL_SIZE_BYTES)


def _llama(job: Job, layers: int, vocabulary: int = 32_000, **widths: int) -> LlamaForCausalLM:
    """By default as wide as the 7B model. Layers and logits take the memory, so both scale."""
    config = LlamaConfig(
        num_hidden_layers=job.scaled(layers),
        vocab_size=min(vocabulary, 256 * job.scaled(vocabulary // 256)),
        **widths,
    )
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="causal"
        )
    if job.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model


def _tokens(model: LlamaForCausalLM, batch: int, length: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (batch, length), device="cuda")


def _long_tailed_lengths(job: Job) -> Iterator[int]:
    """Mostly 300 to 1,000 tokens. Late in each half of the run comes one batch of 2,048."""
    half = job.steps // 2
    for index in itertools.count():
        drawn = min(1536, max(96, int(job.shapes.lognormvariate(6.3, 0.55))))
        yield 2048 if (index + 2) % half == 0 else drawn


def _descend(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def _fine_tune(job: Job, model: LlamaForCausalLM, weights: Iterable[torch.Tensor]) -> Step:
    """With AdamW, on batches of four sequences."""
    optimizer = torch.optim.AdamW(weights, lr=1e-5, fused=True)
    lengths = _long_tailed_lengths(job)

    def step() -> torch.Tensor:
        tokens = _tokens(model, 4, next(lengths))
        return _descend(model(tokens, labels=tokens, use_cache=False).loss, optimizer)

    return step


def _add_adapter(layer: torch.nn.Linear, rank: int) -> list[torch.Tensor]:
    """Adds a product of low rank to the layer's output, and returns its two factors.

    They are in single precision, as the PEFT library has them.
    """
    down = torch.nn.Linear(layer.in_features, rank, bias=False, device="cuda")
    up = torch.nn.Linear(rank, layer.out_features, bias=False, device="cuda")
    torch.nn.init.zeros_(up.weight)

    def adapt(_: object, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        return (output + up(down(inputs[0].float()))).to(output.dtype)

    layer.register_forward_hook(adapt)
    return [down.weight, up.weight]


def lora(job: Job) -> Step:
    """Trains adapters on the queries and values of a frozen 7B Llama: 56 GiB."""
    model, weights = _llama(job, 32).requires_grad_(False), []
    for layer in model.model.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.v_proj):
            weights += _add_adapter(projection, rank=16)
    return _fine_tune(job, model, weights)


def llama(job: Job) -> Step:
    """Trains every weight of a 1B Llama with a large vocabulary: 34 GiB."""
    model = _llama(
        job, 16, 128_256, hidden_size=2048, intermediate_size=8192, num_key_value_heads=8
    )
    return _fine_tune(job, model, model.parameters())


def flush(job: Job) -> Step:
    """The same, but it empties the cache in every step."""
    train = llama(job)

    def step() -> torch.Tensor:
        loss = train()
        torch.cuda.empty_cache()
        return loss

    return step


def fsdp(job: Job) -> Step:
    """One rank of eight trains 12 layers of a 7B Llama with FSDP2: 23 GiB.

    The process group is fake. Its collectives leave their results undefined, and so the loss too.
    """
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    mesh = dist.device_mesh.init_device_mesh("cuda", (8,))
    model = _llama(job, 12)
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return _fine_tune(job, model, model.parameters())


def resnet(job: Job) -> Step:
    """Trains ResNet-50 on 96 images of 192 to 448 pixels a side: 31 GiB."""
    with torch.device("cuda"):
        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    batch = job.scaled(96)

    def step() -> torch.Tensor:
        side = job.shapes.randrange(192, 449, 64)
        images = torch.randn(batch, 3, side, side, device="cuda")
        labels = torch.randint(1000, (batch,), device="cuda")
        return _descend(model(images, labels=labels).loss, optimizer)

    return step


def generation(job: Job) -> Step:
    """Three streams each read up to 16 prompts of up to 1,536 tokens, and add four: 11 GiB."""
    model = _llama(job, 12).eval()
    streams = [torch.cuda.Stream() for _ in range(3)]
    renamed = "cache" in inspect.signature(model.forward).parameters  # Midway through version 5.

    def surprise_of_answer(batch: int, length: int) -> torch.Tensor:
        tokens, surprises = _tokens(model, batch, length), []
        cache = {"cache" if renamed else "past_key_values": DynamicCache()}
        for _ in range(4):
            logits = model(tokens, logits_to_keep=1, **cache).logits
            best, tokens = logits.float().log_softmax(-1).max(-1)
            surprises.append(-best)
        return torch.cat(surprises).mean()

    def step() -> torch.Tensor:
        main, surprises = torch.cuda.current_stream(), []
        for stream in streams:
            stream.wait_stream(main)
            with torch.no_grad(), torch.cuda.stream(stream):
                batch, length = job.shapes.randint(1, 16), job.shapes.randrange(64, 1537, 8)
                surprises.append(surprise_of_answer(batch, length))
        for stream, surprise in zip(streams, surprises, strict=True):
            main.wait_stream(stream)
            surprise.record_stream(main)
        return torch.stack(surprises).mean()

    return step


def host_bound(job: Job) -> Step:
    """Makes 5,000 empty tensors of up to 16 MiB, and runs a tiny kernel after each."""
    ones = torch.ones(256, device="cuda")
    sizes = [int(2 ** job.shapes.uniform(6, 22)) for _ in range(job.scaled(5000))]

    def step() -> torch.Tensor:
        total, recent = ones, [ones] * 64
        for index, size in enumerate(sizes):
            recent[index % len(recent)] = ones.new_empty(size)
            total = total + ones
        return total[0]

    return step
