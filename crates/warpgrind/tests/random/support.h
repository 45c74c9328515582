// What the programs of generate.py share: arithmetic without undefined behaviour, and the comparison with the host.
#include <cstdio>
#include <cstring>
#define BOTH __host__ __device__
#define INLINE __host__ __device__ __forceinline__

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using u128 = unsigned __int128;
using i128 = __int128;

// Unsigned, and wide enough not to be promoted to `int`.
template <int bytes> struct Wrapping { using type = u32; };
template <> struct Wrapping<8> { using type = u64; };
template <> struct Wrapping<16> { using type = u128; };
template <class T> using U = typename Wrapping<sizeof(T)>::type;

template <class T> INLINE T add(T a, T b) { return T(U<T>(a) + U<T>(b)); }
template <class T> INLINE T sub(T a, T b) { return T(U<T>(a) - U<T>(b)); }
template <class T> INLINE T mul(T a, T b) { return T(U<T>(a) * U<T>(b)); }
template <class T> INLINE bool divides(T b) { return b != 0 && (T(-1) > 0 || b != T(-1)); }
template <class T> INLINE T quot(T a, T b) { return divides(b) ? T(a / b) : a; }
template <class T> INLINE T rem(T a, T b) { return divides(b) ? T(a % b) : a; }
template <class T> INLINE T least(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T most(T a, T b) { return a < b ? b : a; }
template <class T> INLINE T distance(T a, T b) { return a < b ? sub(b, a) : sub(a, b); }
template <class T> INLINE T carried(T a, T b) { return T(add(a, b) ^ (U<T>(add(a, b)) < U<T>(a))); }
template <class T> INLINE T shl(T a, u32 n) { return T(U<T>(a) << n % (8 * sizeof(T))); }
template <class T> INLINE T shr(T a, u32 n) { return T(a >> n % (8 * sizeof(T))); }
template <class T> INLINE T rotate(T a, u32 n) { return T(shl(a, n) | shr(U<T>(a), -n)); }

#ifdef __CUDA_ARCH__
INLINE u32 ones(u64 a) { return __popcll(a); }
INLINE u32 leading_zeros(u64 a) { return __clzll(a); }
INLINE u32 first_one(u64 a) { return __ffsll(a); }
INLINE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }
// The low word of a + b - c, plus its carry and less its borrow.
INLINE u64 chain(u64 a, u64 b, u64 c) {
  asm("{ .reg .u64 sum, flag; add.cc.u64 sum, %1, %2; addc.u64 flag, 0, 0;"
      "sub.cc.u64 sum, sum, %3; subc.u64 flag, flag, 0; add.u64 %0, sum, flag; }"
      : "=l"(a)
      : "l"(a), "l"(b + 1), "l"(c + 1));
  return a;
}
#else
INLINE u32 ones(u64 a) { return __builtin_popcountll(a); }
INLINE u32 leading_zeros(u64 a) { return a ? __builtin_clzll(a) : 64; }
INLINE u32 first_one(u64 a) { return __builtin_ffsll(a); }
INLINE u64 high_product(u64 a, u64 b) { return u64(u128(a) * b >> 64); }
INLINE u64 chain(u64 a, u64 b, u64 c) {
  u128 whole = u128(a) + u64(b + 1) - u64(c + 1);
  return u64(whole) + u64(whole >> 64);
}
#endif

// There and back. The half always fits, however it was rounded.
template <class Float, class T> INLINE T through(T a) { return T(Float(T(a / 2))); }

INLINE u64 mix(u64 hash, u128 value) {
  hash = (hash ^ u64(value)) * 0x9e3779b97f4a7c15ull + u64(value >> 64);
  return hash ^ hash >> 29;
}

// The engine keeps a value as one number, as a pattern over the lanes, or lane by lane, and these give all three.
struct Inputs {
  u32 x, y, block;
  u64 uniform;
  const u64 *data;  // DATA_WORDS of the thread's own
  u64 *scratch;     // SCRATCH_WORDS of the thread's own, in shared or in global memory
};
constexpr int DATA_WORDS = 4, SCRATCH_WORDS = 4, BLOCKS = 3, MOST_THREADS = 320;

template <u64 program(Inputs), bool is_shared>
__global__ void kernel(u64 uniform, const u64 *data, u64 *scratch, u64 *results) {
  __shared__ u64 shared[is_shared ? MOST_THREADS * SCRATCH_WORDS : 1];
  u32 thread = threadIdx.y * blockDim.x + threadIdx.x, id = blockIdx.x * blockDim.x * blockDim.y + thread;
  scratch = is_shared ? shared + thread * SCRATCH_WORDS : scratch + id * SCRATCH_WORDS;
  results[id] = program({threadIdx.x, threadIdx.y, blockIdx.x, uniform, data + id * DATA_WORDS, scratch});
}

// Often short, often negative, and often at a limit.
inline u64 operand(u64 &state) {
  state = mix(state, 1);
  u64 bits = mix(state, 2) >> state % 64, limit = 1ull << (8 << state / 64 % 4) - 1;
  u64 choices[] = {bits, -bits, mix(state, 3), mix(state, 4), limit, limit - 1, -limit, state / 256 % 3 - 1};
  return choices[state >> 61];
}

inline int differences = 0;

template <u64 program(Inputs), bool is_shared> void compare(u64 seed, u32 width, u32 height) {
  u32 threads = BLOCKS * width * height;
  u64 *data, *scratch, *results, state = seed;
  cudaMallocManaged(&data, threads * DATA_WORDS * 8), cudaMallocManaged(&results, threads * 8);
  cudaMalloc(&scratch, threads * SCRATCH_WORDS * 8);
  for (u32 i = 0; i < threads * DATA_WORDS; i++) data[i] = operand(state);
  u64 uniform = operand(state);
  kernel<program, is_shared><<<BLOCKS, dim3(width, height)>>>(uniform, data, scratch, results);
  cudaError_t error = cudaDeviceSynchronize();
  u32 wrong = 0;
  for (u32 id = 0; id < threads; id++) {
    u64 own[SCRATCH_WORDS];
    Inputs inputs = {id % width, id / width % height, id / (width * height), uniform, data + id * DATA_WORDS, own};
    wrong += results[id] != program(inputs);
  }
  if (error || wrong) printf("program %llu: error %d, %u of %u threads differ\n", seed, error, wrong, threads);
  differences += error || wrong;
  cudaFree(data), cudaFree(scratch), cudaFree(results);
}
