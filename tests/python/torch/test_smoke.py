"""The libraries that a training job brings along, each with its own kernels on unfrag's memory."""

import copy
import ctypes
import os
import warnings

import pytest
import torch
import torch.distributed as dist
from harness import (
    GIB,
    KERNELS_RUN,
    MIB,
    assert_sound,
    empty,
    gpu_only,
    hold,
    is_marked,
    mark,
    pattern,
    simulate,
)

import unfrag.torch


def loss_and_gradients(model, forward, batch):
    model.zero_grad()
    loss = forward(batch).square().mean()
    loss.backward()
    return [loss.item(), *(weight.grad.cpu() for weight in model.parameters())]


@gpu_only
def test_triton_kernels_replay_under_reduce_overhead():
    from torch._inductor import config, cudagraph_trees, metrics

    config.compile_threads = 1
    layers = torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.LayerNorm(2048)
    model = torch.nn.Sequential(*layers, torch.nn.Linear(2048, 512)).cuda()
    eager = copy.deepcopy(model)
    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(5):  # Warm-up, capture, and replays.
        batch = torch.randn(1024, 512, device="cuda")
        found = loss_and_gradients(model, compiled, batch)
        expected = loss_and_gradients(eager, eager, batch)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
        torch.cuda.empty_cache()
    assert metrics.generated_kernel_count > 0
    assert list(cudagraph_trees.get_manager(0).get_roots())


@gpu_only
def test_cudnn_benchmarks_its_algorithms_in_large_workspaces():
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    layers = torch.nn.Conv2d(16, 64, 3), torch.nn.Tanh(), torch.nn.Conv2d(64, 32, 5)
    on_host = torch.nn.Sequential(*layers)
    model = copy.deepcopy(on_host).cuda()
    for side in (64, 96, 48):
        batch = torch.randn(8, 16, side, side)
        assert torch.backends.cudnn.is_acceptable(batch.cuda())
        found = loss_and_gradients(model, model, batch.cuda())
        expected = loss_and_gradients(on_host, on_host, batch)
        torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-4)


def test_dataloader_workers_fork_beside_live_tensors():
    kept = mark(torch.empty(40 * MIB, dtype=torch.uint8, device="cuda"), 1)
    samples = torch.stack([pattern(MIB, seed) for seed in range(8)])
    loader = torch.utils.data.DataLoader(
        samples, batch_size=2, num_workers=2, pin_memory=True, multiprocessing_context="fork"
    )
    for _ in range(2):  # Each pass forks anew.
        batches = [batch.cuda(non_blocking=True) for batch in loader]
        assert torch.equal(torch.cat([batch.cpu() for batch in batches]), samples)
    assert is_marked(kept, 1)


@gpu_only
def test_nccl_collectives_on_one_rank():
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=device)
    for length in (1000, 10 * MIB):  # The second spans chunks.
        numbers = torch.randn(length)
        summed, gathered = numbers.cuda(), torch.empty(length, device=device)
        # On one rank, only a sum that scales runs a kernel.
        dist.all_reduce(summed, dist._make_nccl_premul_sum(2.0))
        work = dist.all_gather_into_tensor(gathered, summed, async_op=True)
        del summed
        torch.zeros(length, device=device)  # It must not land on what NCCL still reads.
        work.wait()
        assert torch.equal(gathered.cpu(), 2 * numbers)
    dist.destroy_process_group()


@gpu_only
def test_cupy_kernels_share_the_allocator_with_pytorch():
    cupy = pytest.importorskip("cupy")
    assert unfrag.cupy.install()
    numbers = torch.arange(10 * MIB, dtype=torch.int32, device="cuda")
    before = unfrag.allocator(0).stats()["live_bytes"]
    tripled = cupy.from_dlpack(numbers) * 3
    assert unfrag.allocator(0).stats()["live_bytes"] >= before + numbers.nbytes
    assert torch.equal(torch.from_dlpack(tripled), numbers * 3)


def fill_an_idle_pool_of_the_drivers(size):
    driver, pool, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    release_threshold, never = 4, ctypes.c_uint64(2**64 - 1)
    assert driver.cuDeviceGetDefaultMemPool(ctypes.byref(pool), 0) == 0
    assert driver.cuMemPoolSetAttribute(pool, release_threshold, ctypes.byref(never)) == 0
    assert driver.cuMemAllocAsync(ctypes.byref(address), ctypes.c_size_t(size), None) == 0
    assert driver.cuMemFreeAsync(address, None) == 0
    torch.cuda.synchronize()


def test_memory_that_the_driver_can_take_back_counts_as_free():
    """It fills the GPU for a moment."""
    empty(1)
    idle = (torch.cuda.mem_get_info()[0] // GIB - 1) * GIB
    if idle < 3 * GIB:
        pytest.skip("needs 4 GiB of free memory")
    fill_an_idle_pool_of_the_drivers(idle) if KERNELS_RUN else simulate(f"reclaimable={idle}")
    assert torch.cuda.mem_get_info()[0] < 2 * GIB
    assert is_marked(mark(empty(3 * GIB), 1), 1)


def copy_from_and_to_pageable_memory(ones, other):
    other[: 4 * MIB].copy_(torch.full([4 * MIB], 3.0))
    return other[: 4 * MIB].cpu(), 3


def copy_after_a_slow_kernel(ones, other):
    hold(torch.cuda.current_stream())
    return other[: 4 * MIB].copy_(ones[: 4 * MIB]), 1


def multiply_with_cublas(ones, other):
    square = ones[:MIB].view(1024, 1024)
    return torch.mm(square, square, out=other[:MIB].view(1024, 1024)), 1024


def convolve_with_cudnn(ones, other):
    image, filters = ones[: 3 * 64 * 64].view(1, 3, 64, 64), ones[: 8 * 27].view(8, 3, 3, 3)
    return torch.conv2d(image, filters), 27


def add_atomically(ones, other):
    index = torch.zeros(4096, dtype=torch.long, device="cuda")
    return other[:1].zero_().index_add_(0, index, ones[:4096]), 4096


def add_with_triton(ones, other):
    return other[:MIB].copy_(torch.compile(lambda numbers: numbers * 2 + 1)(ones[:MIB])), 3


def add_with_cupy(ones, other):
    cupy = pytest.importorskip("cupy")
    cupy.add(cupy.from_dlpack(ones[:MIB]), 1, out=cupy.from_dlpack(other[:MIB]))
    return other[:MIB], 2


@pytest.mark.not_installed
@pytest.mark.parametrize(
    "operation",
    [
        copy_from_and_to_pageable_memory,
        copy_after_a_slow_kernel,
        multiply_with_cublas,
        convolve_with_cudnn,
        add_atomically,
        pytest.param(add_with_triton, marks=gpu_only),
        pytest.param(add_with_cupy, marks=gpu_only),
    ],
)
def test_libraries_work_on_tensors_that_have_overflowed(operation):
    unfrag.torch.install(budget="128MiB", overflow="1GiB")
    warnings.filterwarnings("ignore", "unfrag")
    ones, other = (torch.empty(40 * MIB, device="cuda") for _ in range(2))
    assert unfrag.allocator(0).stats()["overflow_live_bytes"] == ones.nbytes + other.nbytes
    ones[: 4 * MIB].copy_(torch.ones(4 * MIB))
    result, expected = operation(ones, other)
    right = (result.cpu() == expected).all()
    assert right or not (KERNELS_RUN or operation.__name__.startswith("copy"))
    assert_sound()
