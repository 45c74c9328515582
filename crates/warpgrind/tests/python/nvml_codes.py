"""Prints NVML's statuses under misuse. Run on a real GPU, it makes `nvml_codes.txt`."""

from ctypes import CDLL, byref, c_char_p, c_uint, c_void_p, create_string_buffer

nvml = CDLL("libnvidia-ml.so.1")
nvml.nvmlErrorString.restype = c_char_p
number, device, text = byref(c_uint()), c_void_p(), create_string_buffer(256)
found = byref(c_void_p())


def show(label, name, *arguments):
    status = getattr(nvml, name)(*arguments)
    print(f"{name}, {label}: {status} {nvml.nvmlErrorString(status).decode()}")


show("before init", "nvmlDeviceGetCount_v2", number)
show("before init", "nvmlShutdown")
show("before init", "nvmlSystemGetDriverVersion", text, 80)
show("before init", "nvmlSystemGetNVMLVersion", text, 80)
show("before init", "nvmlSystemGetCudaDriverVersion_v2", number)
show("before init", "nvmlDeviceGetTemperature", device, 0, number)
show("first", "nvmlInit_v2")
show("again", "nvmlInitWithFlags", 0)
show("once", "nvmlShutdown")
show("valid", "nvmlDeviceGetCount_v2", number)
show("null", "nvmlDeviceGetCount_v2", None)
show("99", "nvmlDeviceGetHandleByIndex_v2", 99, found)
show("null", "nvmlDeviceGetHandleByIndex_v2", 0, None)
show("0", "nvmlDeviceGetHandleByIndex_v2", 0, byref(device))
for name in ["nvmlDeviceGetName", "nvmlDeviceGetUUID"]:
    show("short", name, device, text, 4)
    show("null", name, device, None, 96)
    show("null device", name, None, text, 96)
    show("valid", name, device, text, 96)
uuid = text.value
for label, spelling in {"whole": uuid, "bare": uuid[4:], "start": uuid[:12], "text": b"x", "null": None}.items():
    show(label, "nvmlDeviceGetHandleByUUID", spelling, found)
show("short", "nvmlSystemGetDriverVersion", text, 2)
show("valid", "nvmlDeviceGetPciInfo_v3", device, text)
bus = text.raw[36:68].split(b"\0")[0]
spellings = {"whole": bus, "short domain": bus[4:], "no domain": bus[9:], "no function": bus[:-2]}
for label, spelling in {**spellings, "absent": b"0000:ff:1f.0", "text": b"x", "null": None}.items():
    show(label, "nvmlDeviceGetHandleByPciBusId_v2", spelling, found)
show("no version", "nvmlDeviceGetMemoryInfo_v2", device, create_string_buffer(40))
show("null", "nvmlDeviceGetMemoryInfo", device, None)
show("null", "nvmlDeviceGetCudaComputeCapability", device, None, None)
show("0", "nvmlDeviceGetNvLinkState", device, 0, number)
show("last", "nvmlShutdown")
show("after shutdown", "nvmlDeviceGetName", device, text, 96)
