"""The sections that come from unfrag_bench."""

import platform
import re
from pathlib import Path
from typing import Any

from perf.figures.markdown import bullet, paragraph, table

# Each benchmark's counters, by its name.
Runs = dict[str, dict[str, Any]]

_CASES = {
    "fixed/4KiB": "Fixed size, 4 KiB",
    "fixed/4MiB": "Fixed size, 4 MiB",
    "fixed/64MiB": "Fixed size, 64 MiB",
    "mixed": "256 live, mixed sizes",
    "two_threads": "Two threads, mixed sizes",
    "raw_handle": "Stream not attached, mixed sizes",
    "overflow_on": "`overflow=on`, mixed sizes",
    "adapter/fixed": "PyTorch adapter, 4 MiB",
    "adapter/mixed": "PyTorch adapter, mixed sizes",
    "adapter/two_threads": "PyTorch adapter, two threads",
}


def read_runs(bench: dict[str, Any]) -> Runs:
    return {run["name"].split("/iterations:")[0]: run for run in bench["benchmarks"]}


def describe_setting(context: dict[str, Any], versions: dict[str, str]) -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M)
    return paragraph(
        f"PyTorch {versions['expandable']} and RMM {versions['rmm']}, on a {context['device']}. "
        f"The host has {context['num_cpus']} cores ({model[1] if model else platform.machine()}, "
        f"{context['mhz_per_cpu'] / 1000:.1f} GHz), and its load average was "
        f"{context['load_avg'][0]:.1f} at the start. The compiler is {context['compiler']}."
    )


def _duration(nanoseconds: float) -> str:
    if nanoseconds < 10_000:
        return f"{nanoseconds:,.0f} ns"
    return f"{nanoseconds / 1e3:.0f} µs" if nanoseconds < 1e6 else f"{nanoseconds / 1e6:.1f} ms"


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 1 else f"{ratio:.1f}x"


def _comparisons(runs: Runs) -> Runs:
    """By case: its run beside the mode of PyTorch that unfrag leads by less."""
    traces = [name.split("/")[2] for name in runs if name.startswith("speed/trace/")]
    chosen = {}
    for case in [*_CASES, *(f"trace/{trace}" for trace in traces)]:
        modes = [run for name, run in runs.items() if name.startswith(f"speed/{case}/")]
        if not modes:  # The benchmark said why it was skipped.
            continue
        chosen[case] = min(modes, key=lambda run: run["speedup"]) | {
            "title": _CASES.get(case, case.removeprefix("trace/")),
            "speedup_if_slow_calls": min(run["speedup_if_slow_calls"] for run in modes),
        }
    return chosen


def _speed(runs: Runs) -> str:
    rows = [
        [
            run["title"],
            _duration(run["unfrag_ns"]),
            _duration(run["rival_ns"]),
            _times(run["speedup"]),
            _times(run["speedup_if_slow_calls"]),
        ]
        for run in _comparisons(runs).values()
    ]
    header = ["Case", "unfrag", "PyTorch", "Speed-up", "Modelled speed-up"]
    return table(header, rows)


def _scale(runs: Runs) -> str:
    hit, remap, heap = (runs[f"scale/{name}"] for name in ("hit", "remap_planning", "bookkeeping"))
    lines = [
        ("Warm free and allocation, mean", hit, "ns"),
        ("Worst pause in a hit while the blocks pile up", hit, "worst_filling_ns"),
        ("Median pause beside a snapshot", runs["scale/snapshot"], "ns"),
        ("Planning a remap, p50", remap, "p50_ns"),
        ("Planning a remap, worst", remap, "worst_ns"),
    ]
    rows = []
    for title, run, key in lines:
        few, many = run[f"few_{key}"], run[f"many_{key}"]
        rows.append([title, _duration(few), _duration(many), _times(many / few)])
    weight = paragraph(
        f"Bookkeeping takes {heap['bytes_per_block']:.0f} bytes of host memory for each of "
        f"100,000 live blocks, and at most {heap['worst_bytes_per_block']:.0f} from there to "
        "200,000."
    )
    return f"{table(['Live blocks', '1,000', '100,000', 'Ratio'], rows)}\n\n{weight}"


def _growth(runs: Runs) -> str:
    cases = {
        "gaps": "1,500 blocks, every other one freed, then 375 that fit no gap",
        "streams": "One block on each of 100 streams",
        "pools": "A miss beside 300 pools",
    }
    rows = []
    for name, title in cases.items():
        run = runs[f"growth/{name}"]
        times = (_duration(run["few_ns"]), _duration(run["many_ns"]))
        rows.append([title, *times, _times(run["slowdown"])])
    return table(["Job", "Time", "At ten times the size", "Ratio"], rows)


def _slow_driver(runs: Runs) -> str:
    rows = []
    for name, title in (("unfrag", "unfrag"), ("expandable", "PyTorch expandable")):
        run = runs[f"slow_driver/{name}"]
        hits = f"{run['hits_per_miss']:,.0f}"
        rows.append([title, _duration(run["miss_ns"]), hits, _duration(run["longest_hit_ns"])])
    return table(["Allocator", "The miss", "Hits meanwhile", "The longest of them"], rows)


def _kv_cache(runs: Runs) -> str:
    ways = {
        "growable": "`GrowableBuffer`",
        "copy_doubling": "Allocate double and copy",
        "copy_exact": "Allocate the exact size and copy, as `torch.cat` does",
    }
    keys = ("peak_bytes", "copied_bytes")
    rows = [
        [title, *(f"{runs[f'kv_cache/{way}'][key] / 2**30:.2f} GiB" for key in keys)]
        for way, title in ways.items()
    ]
    return table(["Way to grow", "Peak memory", "Copied"], rows)


def sections(runs: Runs) -> dict[str, str]:
    return {
        "speed": _speed(runs),
        "scale": _scale(runs),
        "growth": _growth(runs),
        "slow_driver": _slow_driver(runs),
        "kv_cache": _kv_cache(runs),
    }


def headline(runs: Runs) -> str:
    comparisons = _comparisons(runs)

    def spread(*prefixes: str) -> str:
        ratios = [run["speedup"] for case, run in comparisons.items() if case.startswith(prefixes)]
        return f"{min(ratios):.1f} to {max(ratios):.1f}"

    return paragraph(
        f"On the simulator, a warm allocation with its free is {spread('fixed', 'mixed')} times as "
        f"fast as PyTorch's in loops, {spread('trace/')} times over whole traces, and "
        f"{spread('adapter/')} times through the PyTorch adapter."
    )


def losses(runs: Runs) -> list[str]:
    found = []
    for title, key in (("Speed", "speedup"), ("Modelled speed", "speedup_if_slow_calls")):
        if lost := [run["title"] for run in _comparisons(runs).values() if run[key] < 1]:
            found.append(bullet(f"{title}, to PyTorch: {'; '.join(lost)}."))
    return found
