"""`triton.autotune`. Its own code still prunes, calls the hooks, and resets and restores the arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from . import can_adapt, checks_all, list_unchecked, run_once, spelt_config

_NEVER = [math.inf] * 3


def adapt(autotuner: Any) -> None:
    tuner = getattr(autotuner, "Autotuner", None)
    if tuner is None or not can_adapt(tuner, "_bench", "prune_configs"):
        return
    bench, prune, tries_all = tuner._bench, tuner.prune_configs, checks_all()

    def prune_and_begin(self: Any, *arguments: Any, **options: Any) -> Any:
        configs = prune(self, *arguments, **options)
        self._warpgrind_untried = len(configs)
        return configs

    def bench_once(self: Any, *arguments: Any, config: Any, **meta: Any) -> Any:
        untried = getattr(self, "_warpgrind_untried", 1)
        if untried == 0:
            return _NEVER
        self._warpgrind_untried = untried - 1
        # An empty grid loads the kernel, which shows whether it fits. The user's own hook may expect its results.
        if not tries_all and "grid" in meta and not getattr(self, "user_defined_post_hook", False):
            meta["grid"] = (0,)
        self.do_bench = run_once
        times = bench(self, *arguments, config=config, **meta)
        if not tries_all and times != _NEVER:
            list_unchecked(self.base_fn.__name__, spelt_config(config), untried - 1)
            self._warpgrind_untried = 0
        return times

    def without_disk_cache(_tuner: Any, _key: Any, _configs: Any, tune: Callable[[], None]) -> bool:
        tune()
        return False

    tuner._bench, tuner.prune_configs, tuner.check_disk_cache = bench_once, prune_and_begin, without_disk_cache
