"""Records core dumps on a real GPU, each with cuda-gdb's account of it. It needs nvcc, cuda-gdb, PyTorch and Triton."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The dumps name their sources by this path.
WORK = Path("/tmp/dumps-work")
SKIPPED = "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory"
QUESTIONS = ["set width 0", "info cuda kernels", "info symbol $errorpc", "x/10xw (@parameter unsigned *)0x210"]
SECTION = struct.Struct("<IIQQQQIIQQ")
GLOBAL_MEMORY, RELOCATED_CUBIN, EXECUTABLE = 0x80000002, 0x80000007, 4


def sections(elf):
    (start,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    return [list(SECTION.unpack_from(elf, start + SECTION.size * index)) for index in range(count)]


def without_code(cubin):
    names = sections(cubin)[struct.unpack_from("<H", cubin, 0x3E)[0]][4]
    for name, _, flags, _, offset, size, *_ in sections(cubin):
        if flags & EXECUTABLE or cubin.startswith(b".debug_info\0", names + name):
            cubin[offset : offset + size] = bytes(size)
    return cubin


def scrubbed(dump, kernel):
    """The driver's own modules and memory are NVIDIA's, so they go. So do machine code and the headers' types."""
    kept, headers = bytearray(dump[:64]), b""
    for section in sections(dump):
        kind, offset, size = section[1], section[4], section[5]
        contents = bytearray(dump[offset : offset + size])
        if kind == RELOCATED_CUBIN and b".text." + kernel in contents:
            contents = without_code(contents)
        elif kind in (RELOCATED_CUBIN, GLOBAL_MEMORY):
            contents = b""
        section[4:6] = len(kept) if kind else 0, len(contents)
        kept += contents
        headers += SECTION.pack(*section)
    struct.pack_into("<Q", kept, 0x28, len(kept))
    return kept + headers


def record(name, kernel, command):
    core = WORK / f"{name}.core"
    settings = {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
        "CUDA_COREDUMP_FILE": str(core),
        "CUDA_COREDUMP_GENERATION_FLAGS": SKIPPED,
    }
    subprocess.run(command, cwd=WORK, env=os.environ | settings, check=False)
    questions = [word for question in [f"target cudacore {core.name}", *QUESTIONS] for word in ("-ex", question)]
    with (HERE / f"{name}.gdb.txt").open("w") as account:
        subprocess.run(["cuda-gdb", "-nx", "-batch", *questions], cwd=WORK, stdout=account, check=True)
    (HERE / core.name).write_bytes(scrubbed(core.read_bytes(), kernel))


if __name__ == "__main__":
    WORK.mkdir()
    for source in ["faults.cu", "torch_fault.py"]:
        shutil.copy(HERE / source, WORK)
    subprocess.run(["nvcc", "-arch=sm_90", "-G", "faults.cu", "-o", "faults"], cwd=WORK, check=True)
    record("misaligned", b"_Z6unpack", ["./faults"])
    record("triton", b"fill", [sys.executable, "torch_fault.py"])
    shutil.rmtree(WORK)
