"""Runs every form on a real GPU and writes forms.tsv and bytes.bin into the folder named by the argument."""

from __future__ import annotations

import ctypes
import multiprocessing
import struct
import sys
from pathlib import Path

import collective_forms
import product_forms
import scalar_forms
from pools import POOL_BYTES, Form, pool

KERNEL = Path(__file__).with_name("kernel.ptx").read_text()
ARRAY_FORMATS = {"u8": 1, "u16": 2, "u32": 3, "s8": 8, "s16": 9, "s32": 10, "f16": 16, "f32": 32}
ARRAY_FLAGS = {"layered": 1, "surface": 2, "cube": 4, "gather": 8}
INVALID_PTX = 218
HOST, ARRAY = 1, 3


class DriverError(Exception):
    pass


def call(name: str, *arguments: object) -> None:
    widened = [ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments]
    if code := ctypes.CDLL("libcuda.so.1")[name](*widened):
        raise DriverError(name, code)


def create(name: str, *arguments: object) -> int:
    handle = ctypes.c_uint64()
    call(name, ctypes.byref(handle), *arguments)
    return handle.value


def upload(data: bytes) -> int:
    address = create("cuMemAlloc_v2", len(data))
    call("cuMemcpyHtoD_v2", address, data, len(data))
    return address


def create_image(description: str, texels: bytes) -> int:
    kind, *words = description.split()
    channels, width, height, depth, mode = map(int, words[:5])
    row = width * channels * int(kind[1:]) // 8
    if "buffer" in words:
        resource = struct.pack("<QQIIQ112x", 2, upload(texels), ARRAY_FORMATS[kind], channels, row)
    else:
        flags = sum(ARRAY_FLAGS.get(word, 0) for word in words)
        layout = struct.pack("<3Q4I", width, height, depth, ARRAY_FORMATS[kind], channels, flags, 0)
        array, host = create("cuArray3DCreate_v2", layout), ctypes.create_string_buffer(texels)
        source = struct.pack("<32xQQ24xQQ", HOST, ctypes.addressof(host), row, max(height, 1))
        target = struct.pack("<32xQ16xQ24x", ARRAY, array)
        call("cuMemcpy3D_v2", source + target + struct.pack("<3Q", row, max(height, 1), max(depth, 1)))
        resource = struct.pack("<QQ128x", 0, array)
    if "surface" in words:
        return create("cuSurfObjectCreate", resource)
    flags = ("unit" not in words and kind[0] != "f") + 2 * ("normalized" in words)
    border = [0.3, 0.6, 0.9, 1.0] if "coloured" in words else [0.0] * 4
    sampler = struct.pack("<5I20x4f48x", mode, mode, mode, "linear" in words, flags, *border)
    return create("cuTexObjectCreate", resource, sampler, 0)


def run(form: Form) -> bytes | None:
    """None if the driver's assembler knows no such form, as for some products of the tables' alternatives."""
    text = KERNEL.replace("RESULT_BYTES", str(form.result_bytes)).replace("BODY", form.body)
    try:
        module = create("cuModuleLoadData", text.encode())
    except DriverError as error:
        if error.args[1] != INVALID_PTX:
            raise
        return None
    inputs = b"".join(map(pool, form.pools)).ljust(3 * POOL_BYTES, b"\0")
    results = ctypes.create_string_buffer(form.threads * form.result_bytes)
    image = 0 if form.image == "none" else create_image(form.image, inputs[2 * POOL_BYTES :])
    arguments = [ctypes.c_uint64(value) for value in (upload(inputs), upload(results.raw), image)]
    pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, arguments))
    call(
        "cuLaunchKernel", create("cuModuleGetFunction", module, b"form"), 1, 1, 1, form.threads, 1, 1, 0, 0, pointers, 0
    )
    call("cuMemcpyDtoH_v2", results, arguments[1], len(results))
    call("cuModuleUnload", module)
    return results.raw


def run_family(forms: list[Form]) -> list[bytes | None]:
    call("cuInit", 0)
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", 0))
    results = []
    for form in forms:
        try:
            results.append(run(form))
        except DriverError as error:
            print(f"FAILED {error}: {form}")
            results.append(None)
    return results


def main() -> None:
    families = scalar_forms.families() | collective_forms.families() | product_forms.families()
    with multiprocessing.Pool(len(families), maxtasksperchild=1) as workers:
        recorded = workers.map(run_family, families.values(), chunksize=1)
    data, lines = bytearray(), []
    offsets: dict[bytes, int] = {}

    def stored(content: bytes) -> str:
        if content not in offsets:
            offsets[content] = len(data)
            data.extend(content)
        return str(offsets[content])

    for (family, forms), results in zip(families.items(), recorded, strict=True):
        for form, result in zip(forms, results, strict=True):
            if result is None:
                print("left out:", form.body[-110:])
                continue
            pools = " ".join(stored(pool(name)) for name in form.pools)
            fields = [family, form.threads, form.result_bytes, pools, stored(result), form.tolerance, form.image]
            lines.append("\t".join(map(str, [*fields, form.body])) + "\n")
    Path(sys.argv[1], "forms.tsv").write_text("".join(lines))
    Path(sys.argv[1], "bytes.bin").write_bytes(data)
    print(f"recorded {len(lines)} forms")


if __name__ == "__main__":
    main()
