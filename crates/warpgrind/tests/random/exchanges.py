"""Prints a program of random kernels that exchange data and store results. Two in three have one random flaw.

Usage: exchanges.py FIRST COUNT. A flaw may be harmless, or show only in one block, one round or the second launch.
"""

import random
import re
import sys

# The text is correct with the left side of each `<<right|wrong>>`. `T` is the number of threads, a power of two.
BARRIER = (
    "<<__syncthreads();|>>",
    "<<__syncthreads();|if (blockIdx.x != 1) __syncthreads();>>",
    "<<__syncthreads();|if (round != 17) __syncthreads();>>",
    "<<__syncthreads();|if (n < 19) __syncthreads();>>",
    "<<__syncthreads();|if (in[0] != 0) __syncthreads();>>",
    "<<__syncthreads();|if (T < 64) __syncthreads();>>",
    "<<__syncthreads();|__syncwarp();>>",
    "<<__syncthreads();|if (t < 32) __syncthreads(); else __syncthreads_or(v);>>",
)
OWN = (
    "t",
    "T - <<1|0>> - t",
    "t <<^|&>> 5",
    "(t + n) % <<T|(T - 1)>>",
    "(t * <<5|6>> + 3) & (T - 1)",
    "(t + round) & (T - <<1|2>>)",
    "(t + blockIdx.x) <<% T|>>",
    "t / 8 + t % 8 * (T / <<8|16>>)",
    "in[t] / <<3|4>>",
    "t <<|+ (round == 17)>>",
    "t <<|- (n == 20 && t == 9)>>",
    "t <<|+ (blockIdx.x == 1 ? 128 : 0)>>",
)
ANY = (*OWN, "0", "(t + 1) % T", "v & <<31|255>>", "(unsigned)v % T", "t / 2", "round")
STEPS = (
    "ARRAY[OWN] = v; BARRIER v += ARRAY[ANY]; BARRIER",
    "ARRAY[t] = v; BARRIER if (v & 2) v += ARRAY[ANY]; BARRIER ARRAY[OWN] += v; BARRIER",
    """ARRAY[t] = v; BARRIER
    for (int s = T / 2; s > 0; s /= 2) { if (t < s <<|+ (s == 2)>>) ARRAY[t] += ARRAY[t + s]; BARRIER }
    v += ARRAY[0]; BARRIER""",
    """ARRAY[t] = v; BARRIER
    for (int s = 1; s < T; s *= 2) { int x = t >= s <<|- 1>> ? ARRAY[t - s] : 0; BARRIER ARRAY[t] += x; BARRIER }""",
    """ARRAY[t] = v; <<__syncwarp();|>> v += ARRAY[t ^ <<3|35>>]; <<__syncwarp();|>> ARRAY[t] = v; BARRIER""",
    """for (int k = 0; k < n; k++) {
      ARRAY[(k <<|+ k / 15>>) % 2 * T + t] = v + k; BARRIER v += ARRAY[(k <<|+ k / 15>>) % 2 * T + T - 1 - t];
    } BARRIER""",
    """for (int k = 0, stage = 0; k < n; k++, stage = stage == <<1|2>> ? 0 : stage + 1) {
      ARRAY[stage * T + t] = v + k; BARRIER v += ARRAY[stage * T + (t ^ 1)];
    } BARRIER""",
    "for (int i = t; i < n * <<6|7>>; i += T <<|- 1>>) ARRAY[i] = v + i; BARRIER v += ARRAY[t % n]; BARRIER",
    "for (auto *p = ARRAY + t; p <<<|<=>> ARRAY + 128; p += T) *p = v; BARRIER v += ARRAY[ANY]; BARRIER",
    "words[t] = 0; BARRIER <<atomicAdd(&words[v & 7], 1)|words[v & 7]++>>; BARRIER v += words[t]; BARRIER",
    "pairs[t] = make_int2(v, t); BARRIER v += ((short *)pairs)[4 * (ANY) + 1]; BARRIER",
    "ARRAY[t] = v; BARRIER v += peek(&ARRAY[ANY]); BARRIER",
    "(v & 1 ? words : dynamic)[t] = v; BARRIER v += (v & 1 ? words : dynamic)[t]; BARRIER",
    "if (t < 32 <<|- 9>>) v += __shfl_xor_sync(~0u, v, 1); BARRIER",
)
FRAMES = (
    "STEP",
    "STEP",
    "if (blockIdx.x == 1) { STEP }",
    "if (n > 19) { STEP }",
    "if (in[1] == 3) { STEP }",
    "for (int round = 0; round < n; round++) { STEP }",
    "for (int round = 0; round < 2; round++) { STEP }",
    "for (int round = 0; round < in[6] <<|+ (t > 40)>>; round++) { STEP }",
)
# `b` is the block's number in a grid of 2 x 2. `out` has 1024 numbers, and `last` points just past them.
OUTPUTS = (
    "out[b * <<T|(T - 1)>> + t] = v + b;",
    "last[-1 - b * T - t <<|+ (n == 20)>>] = v;",
    "if (t <<==|<=>> 1) out[b <<|/ 2>>] = v + b + t;",
    "if (t % 32 <<==|<=>> 1) out[(b * T + t) / 32] = v + t;",
    "{ int i = b * T + t; if (i <<<|<=>> 5 * n) last[i - 5 * n] = v; }",
    "out[b * T + t] = in[<<min(t + n, 63)|min(t + n, 64)>>] + in[<<max(t - 1, 0)|t - 1>>];",
    "out[b * T + t] = in[in[t] & <<63|127>>] + in[(unsigned)(t - 3) <<< 64|+ 1 < 64>> ? t - 3 : 0];",
    "{ int x = blockIdx.x * 16 + t % 16, y = blockIdx.y * 4 + t / 16; if (x <<<|<=>> n) out[y * n + x] = t; }",
    """{ int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x <<<|<=>> n && y < n) out[y * n + x] = t + b; }""",
    "for (int j = t; j <<<|<=>> 11 * n; j += T) out[b * 11 * n + j] = v + j;",
    "if (t < 32) for (int j = t; j < 11 * n; j += <<32|31>>) out[b * <<11|10>> * n + j] = v + j + t;",
    "for (int j = 0; j < n / 5; j++) out[(b * T + t) * <<4|3>> + j] = v + j;",
    """if (t < 8) for (int j = 0; j < n / 4; j++)
    out[(blockIdx.y * <<5|4>> + j) * n + blockIdx.x * <<8|7>> + t] = j + t;""",
    "for (int i = b * T + t; i < 50 * n; i += <<4|3>> * T) out[i] = v + b;",
    "out[b * T + t] = v; out[<<512|n>> + b * T + t] += t + 1;",
)
PROLOGUE = """
__device__ __noinline__ int peek(const int *word) { return *word; }
__device__ __noinline__ int peek(const char *byte) { return *byte; }
extern __shared__ int dynamic[];
"""
KERNEL = """
extern "C" __global__ void k{seed}(const int *in, int *out, int n) {{
  __shared__ int words[128];
  __shared__ char bytes[128];
  __shared__ int2 pairs[64];
  const int T = blockDim.x * blockDim.y, t = threadIdx.y * blockDim.x + threadIdx.x, round = 0;
  int v = in[t] + t * t, b = 2 * blockIdx.y + blockIdx.x, *last = out + 1024;
  {body}
  if (v == 0x12345) __nanosleep(1);
}}
"""
MAIN = """
int main() {{
  int numbers[64], *in, *out;
  for (int i = 0; i < 64; i++) numbers[i] = 3 * i;
  cudaMalloc(&in, sizeof numbers), cudaMalloc(&out, 4096), cudaMemset(out, 0, 4096);
  cudaMemcpy(in, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  {launches}
  cudaFree(in), cudaFree(out);
}}
"""
CHOICE = re.compile(r"<<(.*?)\|(.*?)>>", re.DOTALL)


def kernel(seed):
    dice = random.Random(seed)

    def step(_):
        text = dice.choice(STEPS).replace("ARRAY", dice.choice(["words", "words", "bytes", "dynamic"]))
        parts = {"BARRIER": BARRIER, "OWN": OWN, "ANY": ANY}
        return re.sub("|".join(parts), lambda name: dice.choice(parts[name[0]]), text).replace("; ", ";\n    ")

    body = "\n  ".join(re.sub("STEP", step, dice.choice(FRAMES)) for _ in range(dice.randint(1, 2)))
    body, border = f"{body}\n  {dice.choice(OUTPUTS)}", len(body)
    places = [it.start() for it in CHOICE.finditer(body) if (it.start() > border) == (seed % 3 == 2)]
    flaw = dice.choice(places) if seed % 3 else None
    return KERNEL.format(seed=seed, body=CHOICE.sub(lambda it: it[2 if it.start() == flaw else 1], body))


def launches(seed):
    first = random.Random(seed).choice(["32", "64", "dim3(16, 4)"])
    shapes = [(first, 18), ("dim3(16, 4)" if seed % 2 else "64", 20)]
    return [f"k{seed}<<<dim3(2, 2), {block}, 512>>>(in, out, {n});\n  cudaDeviceSynchronize();" for block, n in shapes]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seeds = range(first, first + count)
    calls = "\n  ".join(call for seed in seeds for call in launches(seed))
    print(PROLOGUE + "".join(map(kernel, seeds)) + MAIN.format(launches=calls))
