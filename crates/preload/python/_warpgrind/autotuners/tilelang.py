"""`tilelang.autotune`."""

from __future__ import annotations

import sys
from typing import Any

from . import can_adapt, checks_all, list_unchecked, run_once, spelt


def adapt(module: Any) -> None:
    tuner = getattr(module, "AutoTuner", None)
    if tuner is None or not can_adapt(tuner, "run", "_load_result_from_disk"):
        return
    run, tries_all = tuner.run, checks_all()

    def run_first(self: Any, *arguments: Any, **options: Any) -> Any:
        configs = self.configs
        if callable(configs):
            kernel_arguments, kernel_options = self._kernel_parameters
            configs = configs(*kernel_arguments, **dict(kernel_options))
        configs = list(configs)
        try:
            for tried, config in enumerate(configs[:-1], 1):
                self.configs = [config]
                try:
                    result = run(self, *arguments, **options)
                except RuntimeError:
                    # No configuration worked. The last one's failure is the program's to see.
                    continue
                # There is no configuration if the caller has fixed the tunable parameters.
                if getattr(result, "config", config):
                    list_unchecked(self.fn.__name__, spelt(config), len(configs) - tried)
                return result
            self.configs = configs[-1:]
            return run(self, *arguments, **options)
        finally:
            self.configs = configs

    def run_without_timing(self: Any, *arguments: Any, **options: Any) -> Any:
        profiler: Any = sys.modules["tilelang.profiler"]
        do_bench, profiler.do_bench = profiler.do_bench, run_once
        try:
            return (run if tries_all else run_first)(self, *arguments, **options)
        finally:
            profiler.do_bench = do_bench

    tuner.run, tuner._load_result_from_disk = run_without_timing, lambda *_: None
