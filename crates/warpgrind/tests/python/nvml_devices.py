"""Compares what NVML and CUDA say of each device. The arguments are the indices that CUDA should see."""

import os
import sys
import uuid

import pynvml as nvml
import pytest
from cuda.bindings import driver

nvml.nvmlInit()
cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
assert len(cards) == 3
assert nvml.nvmlDeviceGetMemoryInfo(cards[0]).used == 0
assert nvml.nvmlDeviceGetComputeRunningProcesses(cards[0]) == []
for sensor in [nvml.nvmlDeviceGetPowerUsage, nvml.nvmlDeviceGetUtilizationRates, nvml.nvmlDeviceGetFanSpeed]:
    with pytest.raises(nvml.NVMLError_NotSupported):
        sensor(cards[0])

# NVML has not started CUDA, so a child can use it, and can still choose its devices.
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
if sys.argv[1] != "unchanged":
    os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1].replace("uuid", nvml.nvmlDeviceGetUUID(cards[1]))
expected = [int(index) for index in sys.argv[2:]]


def ask(name, *arguments):
    status, *results = getattr(driver, name)(*arguments)
    assert status == 0, (name, status)
    return results[0] if len(results) == 1 else results


if not expected:
    assert driver.cuInit(0)[0] == driver.CUresult.CUDA_ERROR_NO_DEVICE
else:
    ask("cuInit", 0)
    assert ask("cuDeviceGetCount") == len(expected)
assert nvml.nvmlSystemGetCudaDriverVersion() == ask("cuDriverGetVersion")
for device, index in enumerate(expected):
    card, bus = cards[index], ask("cuDeviceGetPCIBusId", 16, device).split(b"\0")[0].decode()
    assert nvml.nvmlDeviceGetName(card) == ask("cuDeviceGetName", 96, device).split(b"\0")[0].decode()
    assert nvml.nvmlDeviceGetUUID(card) == f"GPU-{uuid.UUID(bytes=ask('cuDeviceGetUuid', device).bytes)}"
    assert nvml.nvmlDeviceGetPciInfo(card).busId == "0000" + bus
    assert nvml.nvmlDeviceGetIndex(nvml.nvmlDeviceGetHandleByPciBusId(bus)) == index
    assert nvml.nvmlDeviceGetCudaComputeCapability(card) == (8, 0)
    ask("cuCtxSetCurrent", ask("cuDevicePrimaryCtxRetain", device))
    memory = ask("cuMemAlloc", (index + 1) << 24)
    for info in [nvml.nvmlDeviceGetMemoryInfo(card), nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2)]:
        assert [info.free, info.total] == ask("cuMemGetInfo")
    [process] = nvml.nvmlDeviceGetComputeRunningProcesses(card)
    assert (process.pid, process.usedGpuMemory) == (os.getpid(), info.used)
    ask("cuMemFree", memory)
print("ok")
