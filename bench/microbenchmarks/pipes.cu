// Each instruction's cycles: on a full multiprocessor, in a lone warp, and in a dependent chain.
#include "timer.h"

constexpr int UNROLLED = 32;

template <class Op, int CHAINS> __global__ void repeat(typename Op::Value *memory, int rounds) {
  typename Op::Value x[CHAINS], other = memory[threadIdx.x + 1];
  for (int chain = 0; chain < CHAINS; chain++) x[chain] = memory[threadIdx.x + 2 + chain];
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < UNROLLED; i++) Op::apply(x[i % CHAINS], other);
  for (int chain = 0; chain < CHAINS; chain++) memory[4096 + chain] = x[chain];
}

template <class Value> __global__ void fill(Value *memory, Value value) { memory[blockIdx.x * 1024 + threadIdx.x] = value; }

template <class Op> void measure(const char *name, typename Op::Value value) {
  auto *memory = zeros<typename Op::Value>(8192);
  fill<<<8, 1024>>>(memory, value);
  double full = cycles_per_round([&](int n) { repeat<Op, 4><<<MULTIPROCESSORS, 1024>>>(memory, n); }, 100);
  double lone = cycles_per_round([&](int n) { repeat<Op, 8><<<1, 32>>>(memory, n); }, 200);
  double chain = cycles_per_round([&](int n) { repeat<Op, 1><<<1, 32>>>(memory, n); }, 200);
  printf("%s\t%.3f\t%.2f\t%.1f\n", name, full / 32 / UNROLLED, lone / UNROLLED, chain / UNROLLED);
  check(cudaFree(memory));
}

#define OP(name, Type, letter, text)                                                                        \
  struct name {                                                                                             \
    using Value = Type;                                                                                     \
    static __device__ void apply(Type &x, Type y) { asm volatile(text : "+" letter(x) : letter(y)); }       \
  };
#define F32(name, text) OP(name, float, "f", text)
#define F64(name, text) OP(name, double, "d", text)
#define U32(name, text) OP(name, unsigned, "r", text)
#define U64(name, text) OP(name, unsigned long long, "l", text)
#define INSTRUCTIONS(F32, F64, U32, U64)                                                                    \
  F32(fma_f32, "fma.rn.f32 %0, %0, %1, %1;")                                                                \
  F32(select_f32, "{.reg .pred p; setp.lt.f32 p, %0, 0f40000000; selp.f32 %0, %1, 0f40400000, p;}")         \
  F32(ex2_ftz, "ex2.approx.ftz.f32 %0, %0;")                                                                \
  F32(ex2, "ex2.approx.f32 %0, %0;")                                                                        \
  F32(sin_approx, "sin.approx.f32 %0, %0;")                                                                 \
  F32(rsqrt_approx, "rsqrt.approx.f32 %0, %0;")                                                             \
  F32(div_f32, "div.rn.f32 %0, %1, %0;")                                                                    \
  F32(rcp_f32, "rcp.rn.f32 %0, %0;")                                                                        \
  F32(sqrt_f32, "sqrt.rn.f32 %0, %0;")                                                                      \
  F32(floor_f32, "{.reg .f32 t; cvt.rmi.f32.f32 t, %0; mul.rn.f32 %0, t, %1;}")                             \
  F32(to_integer_and_back, "{.reg .s32 t; cvt.rzi.s32.f32 t, %0; cvt.rn.f32.u32 %0, t;}")                   \
  F32(to_half_and_back, "{.reg .b16 t; cvt.rn.f16.f32 t, %0; cvt.f32.f16 %0, t;}")                          \
  F32(to_double_abs_and_back, "{.reg .f64 t; cvt.f64.f32 t, %0; add.f64 t, t, t; cvt.rn.f32.f64 %0, t;}")   \
  F64(fma_f64, "fma.rn.f64 %0, %0, %1, %1;")                                                                \
  F64(div_f64, "div.rn.f64 %0, %1, %0;")                                                                    \
  F64(rcp_f64, "rcp.rn.f64 %0, %0;")                                                                        \
  F64(sqrt_f64, "sqrt.rn.f64 %0, %0;")                                                                      \
  F64(rsqrt_f64, "rsqrt.approx.f64 %0, %0;")                                                                \
  U32(fma_f16x2, "fma.rn.f16x2 %0, %0, %1, %1;")                                                            \
  U32(funnel_shift, "shf.l.wrap.b32 %0, %0, %1, %1;")                                                       \
  U32(add_and_xor, "{.reg .b32 t; add.s32 t, %0, %1; xor.b32 %0, t, %0;}")                                  \
  U32(mad_u32, "mad.lo.u32 %0, %0, %0, %1;")                                                                \
  U32(mul_hi_u32, "mul.hi.u32 %0, %0, %1;")                                                                 \
  U32(population, "popc.b32 %0, %0;")                                                                             \
  U32(dot_product, "dp4a.u32.u32 %0, %0, %1, %1;")                                                                 \
  U32(div_by_invariant, "div.s32 %0, %0, %1;")                                                              \
  U32(div_s32, "div.s32 %0, %1, %0;")                                                                       \
  U32(shuffle, "shfl.sync.bfly.b32 %0, %0, 1, 31, -1;")                                                     \
  U32(vote, "{.reg .pred p; setp.ne.u32 p, %0, %1; vote.sync.ballot.b32 %0, p, -1;}")                     \
  U32(redux, "{.reg .b32 t; redux.sync.add.u32 t, %0, -1; xor.b32 %0, t, %1;}")                             \
  U32(match_any, "match.any.sync.b32 %0, %0, -1;")                                                          \
  U32(block_barrier, "bar.sync 0;")                                                                               \
  U32(device_fence, "membar.gl;")                                                                                  \
  U64(mul_u64, "mul.lo.u64 %0, %0, %0;")                                                                    \
  U64(mad_wide, "{.reg .b32 t; cvt.u32.u64 t, %0; mad.wide.u32 %0, t, t, %1;}")                             \
  U64(div_u64, "{.reg .b64 t; or.b64 t, %0, 0x100000000000; div.u64 %0, t, %1;}")
INSTRUCTIONS(F32, F64, U32, U64)

#define MMA(name, shape, a, b)                                                                              \
  struct name {                                                                                             \
    using Value = float4;                                                                                   \
    static __device__ void apply(float4 &x, float4 y) {                                                     \
      asm volatile("mma.sync.aligned." shape " {%0, %1, %2, %3}, " a ", " b ", {%0, %1, %2, %3};"           \
                   : "+f"(x.x), "+f"(x.y), "+f"(x.z), "+f"(x.w) : "r"(__float_as_uint(y.x)));               \
    }                                                                                                       \
  };
MMA(mma_f16, "m16n8k16.row.col.f32.f16.f16.f32", "{%4, %4, %4, %4}", "{%4, %4}")
MMA(mma_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32", "{%4, %4, %4, %4}", "{%4, %4}")

__global__ void empty_loop(int rounds) {
#pragma unroll 1
  for (int round = 0; round < rounds + threadIdx.y; round++) asm volatile("pmevent 0;");
}

int main() {
  puts("instruction\tfull\tlone\tchain");
#define FLOAT(name, text) measure<name>(#name, 1.5);
#define INTEGER(name, text) measure<name>(#name, 3);
  INSTRUCTIONS(FLOAT, FLOAT, INTEGER, INTEGER)
  measure<mma_f16>("mma_f16", {});
  measure<mma_tf32>("mma_tf32", {});
  double full = cycles_per_round([](int n) { empty_loop<<<MULTIPROCESSORS, 1024>>>(n); }, 2000);
  double lone = cycles_per_round([](int n) { empty_loop<<<1, 32>>>(n); }, 2000);
  printf("empty_loop\t%.3f\t%.2f\t%.1f\n", full / 32, lone, lone);
}
