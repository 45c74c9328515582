"""The autotuners of `torch.compile`: among a kernel's block sizes, and with `max-autotune` among templates."""

from __future__ import annotations

import math
from typing import Any

from . import MILLISECONDS, can_adapt, checks_all, list_unchecked, run_once, spelt_config


def adapt_benchmarks(benchmarking: Any) -> None:
    """All that Inductor times on a GPU goes through these methods."""
    base = getattr(benchmarking, "Benchmarker", None)
    if base is None or not can_adapt(base, "benchmark_gpu"):
        return
    for benchmarker in vars(benchmarking).values():
        if isinstance(benchmarker, type) and issubclass(benchmarker, base):
            for name in {"benchmark_gpu", "benchmark_gpu_with_cuda_graph"} & vars(benchmarker).keys():
                setattr(benchmarker, name, staticmethod(run_once))


def adapt_kernels(heuristics: Any) -> None:
    tuner = getattr(heuristics, "CachingAutotuner", None)
    if tuner is None or not can_adapt(tuner, "autotune_to_one_config", "bench", "coordinate_descent_tuning"):
        return
    tune, descend, tries_all = tuner.autotune_to_one_config, tuner.coordinate_descent_tuning, checks_all()

    def name(self: Any) -> str:
        return str(self.inductor_meta.get("kernel_name") or self.fn.__name__)

    def take_first(self: Any, *arguments: Any, **options: Any) -> Any:
        self.save_cache_hook = None
        if tries_all:
            return tune(self, *arguments, **options)
        # Only a configuration that fits the device has got a launcher.
        list_unchecked(name(self), spelt_config(self.launchers[0].config), len(self.launchers) - 1)
        self.bench = lambda *_, **__: MILLISECONDS
        try:
            return tune(self, *arguments, **options)
        finally:
            del self.bench

    def stay(self: Any, launcher: Any, *arguments: Any, **options: Any) -> Any:
        self.save_cache_hook = None
        if tries_all:
            return descend(self, launcher, *arguments, **options)
        if getattr(self, "_should_coordesc_tune", True):
            list_unchecked(name(self), spelt_config(launcher.config), None)
        launcher.config.found_by_coordesc = True
        return launcher

    tuner.autotune_to_one_config, tuner.coordinate_descent_tuning = take_first, stay


def adapt_templates(selection: Any) -> None:
    selector = getattr(selection, "AlgorithmSelectorCache", None)
    if selector is None or not can_adapt(selector, "lookup", "make_precompile_fn"):
        return
    tries_all = checks_all()

    def time_choices(_self: Any, choices: list[Any], op: str, _inputs: str, benchmark: Any, **_: Any) -> Any:
        if benchmark is None:
            return {}
        if tries_all:
            return benchmark(choices)
        # PyTorch's own operation runs at the CPU's speed, and always fits.
        ordered = sorted(choices, key=lambda choice: type(choice).__name__ != "ExternKernelCaller")
        times: dict[Any, float] = {}
        for choice in ordered:
            times.update(benchmark([choice]))
            if math.isfinite(times[choice]):
                list_unchecked(op, choice.name, len(choices) - len(times))
                break
        return times

    selector.lookup = time_choices
    if not tries_all:
        # A choice that is tried compiles itself.
        selector.make_precompile_fn = lambda *_, **__: lambda *_, **__: {}


def bypass_graph_cache(codecache: Any) -> None:
    """A cached graph holds only the template that was chosen."""
    cache = getattr(codecache, "FxGraphCache", None)
    if cache is None or not can_adapt(cache, "_check_can_cache") or not hasattr(codecache, "BypassFxGraphCache"):
        return
    check = cache._check_can_cache

    def check_for_templates(*arguments: Any, **options: Any) -> Any:
        if codecache.config.max_autotune or codecache.config.max_autotune_gemm:
            raise codecache.BypassFxGraphCache("warpgrind follows the choice of templates")
        return check(*arguments, **options)

    cache._check_can_cache = staticmethod(check_for_templates)
