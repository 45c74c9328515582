// What sm_120 adds, against the PTX ISA's formulas and the host's side of CUDA's headers. Prints what differs, or "ok".
#include <cuda.h>
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>

struct Warp { uint32_t a[32][4], b[32][4], metadata[32], scales[32][2]; float d[32][4]; };
static std::mt19937 random_bits(1);
static int failures = 0;

static void expect(bool holds, const char *what) {
  if (!holds && failures++ < 10) printf("%s differs\n", what);
}

template <class T> T *managed(int count = 1) {
  T *memory;
  cudaMallocManaged(&memory, count * sizeof(T));
  for (size_t i = 0; i < count * sizeof(T); i++) ((uint8_t *)memory)[i] = random_bits();
  return memory;
}

// `shift` bits lie below the number in its room of `bits`.
struct Element { int bits, shift, exponent_bits, fraction_bits; };
const Element E4M3{8, 0, 4, 3}, E3M2{8, 0, 3, 2}, E2M3{8, 0, 2, 3}, E2M1{8, 2, 2, 1}, PACKED{4, 0, 2, 1};

static double value(Element type, uint32_t word, int index) {
  word >>= index * type.bits + type.shift;
  int unit = 1 << type.fraction_bits, exponent = word / unit % (1 << type.exponent_bits);
  double size = ldexp(word % unit + (exponent ? unit : 0), std::max(exponent, 1) + 1 - (1 << (type.exponent_bits - 1)));
  return (word >> (type.exponent_bits + type.fraction_bits) & 1 ? -size : size) / unit;
}

struct Product { const char *name; void (*kernel)(Warp *); Element a, b; bool is_sparse; int blocks; bool has_fine_scales; };

#define PRODUCT(name, b_and_rest, ...)                                                                                  \
  Product{name, [] { return +[](Warp *w) { run<<<1, 32>>>(w, [] __device__(Warp * w, int l) {                          \
    float *d = w->d[l];                                                                                                \
    asm(name " {%0,%1,%2,%3}, {%4,%5,%6,%7}, " b_and_rest ";"                                                          \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                               \
        : "r"(w->a[l][0]), "r"(w->a[l][1]), "r"(w->a[l][2]), "r"(w->a[l][3]), "r"(w->b[l][0]), "r"(w->b[l][1]),        \
          "r"(w->b[l][2]), "r"(w->b[l][3]), "r"(w->metadata[l]), "r"(w->scales[l][0]), "r"(w->scales[l][1]));          \
  }); }; }(), __VA_ARGS__}
#define DENSE "{%8,%9}, {%0,%1,%2,%3}"
#define SPARSE "{%8,%9,%10,%11}, {%0,%1,%2,%3}, {%12}, 0"
// The factors are the highest bytes, in the second pair of each four lanes for A and in the last lane for B.
#define SCALES(byte) ", %13, {" #byte ",1}, %14, {" #byte ",3}"

template <class Body> __global__ void run(Warp *warp, Body body) { body(warp, threadIdx.x); }

// The operands are so short that every sum is exact, in whatever order it is made.
static void check(const Product &it) {
  Warp *w = managed<Warp>();
  int run = 32 / it.a.bits, stored = 8 * run, k = it.is_sparse ? 2 * stored : stored, unit = 8 / it.a.bits;
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 4; i++) {
      w->d[lane][i] = lane - i;
      if (it.a.exponent_bits == 4) w->a[lane][i] = (w->a[lane][i] & 0x8f8f8f8f) | 0x30303030;
    }
    for (uint32_t &scales : w->scales[lane])
      scales = it.has_fine_scales ? (scales & 0x0c0c0c0c) + 0x38383838 : (scales & 0x01010101) + 0x7f7f7f7f;
    for (int i = 0; i < 8; i++) w->metadata[lane] = w->metadata[lane] << 4 | "\4\10\11\14\15\16"[random_bits() % 6];
  }
  auto scale = [&](uint32_t scales, int column) {
    if (!it.blocks) return 1.0;
    int byte = 4 - it.blocks + column * it.blocks / k;
    return it.has_fine_scales ? value(E4M3, scales, byte) : ldexp(1, (scales >> 8 * byte & 255) - 127);
  };
  double expected[16][8];
  for (int row = 0; row < 16; row++)
    for (int n = 0; n < 8; n++) {
      double sum = w->d[row % 8 * 4 + n / 2][row / 8 * 2 + n % 2];
      for (int i = 0; i < stored; i++) {
        int field = i / unit, column = i;
        uint32_t metadata = w->metadata[row % 8 * 4 + field / 16 * 2 + row / 8];
        if (it.is_sparse) column = (field / 2 * 4 + (metadata >> field % 16 * 2 & 3)) * unit + i % unit;
        double a = value(it.a, w->a[row % 8 * 4 + i / run % 4][i / run / 4 * 2 + row / 8], i % run);
        double b = value(it.b, w->b[n * 4 + column / run % 4][column / run / 4], column % run);
        sum += a * scale(w->scales[row % 8 * 4 + 2 + row / 8][0], column) * b * scale(w->scales[n * 4 + 3][1], column);
      }
      expected[row][n] = sum;
    }
  it.kernel(w);
  cudaDeviceSynchronize();
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) expect(w->d[lane][i] == expected[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2], it.name);
  cudaFree(w);
}

void products() {
#define MMA "mma.sync.aligned."
#define SP "mma.sp::ordered_metadata.sync.aligned."
  check(PRODUCT(MMA "m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e3m2.f32", DENSE, E2M1, E3M2));
  check(PRODUCT(MMA "m16n8k32.row.col.kind::f8f6f4.f32.e4m3.e2m3.f32", DENSE, E4M3, E2M3));
  check(PRODUCT(SP "m16n8k64.row.col.kind::f8f6f4.f32.e2m3.e2m1.f32", SPARSE, E2M3, E2M1, true));
  check(PRODUCT(MMA "m16n8k32.row.col.kind::mxf8f6f4.block_scale.f32.e4m3.e2m1.f32.ue8m0", DENSE SCALES(3), E4M3, E2M1, false, 1));
  check(PRODUCT(SP "m16n8k64.row.col.kind::mxf8f6f4.block_scale.f32.e3m2.e2m1.f32.ue8m0", SPARSE SCALES(3), E3M2, E2M1, true, 1));
  check(PRODUCT(MMA "m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0", DENSE SCALES(2), PACKED, PACKED, false, 2));
  check(PRODUCT(SP "m16n8k128.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0", SPARSE SCALES(2), PACKED, PACKED, true, 2));
#define FINE ".row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"
  check(PRODUCT(MMA "m16n8k64" FINE, DENSE SCALES(0), PACKED, PACKED, false, 4, true));
  check(PRODUCT(SP "m16n8k128" FINE, SPARSE SCALES(0), PACKED, PACKED, true, 4, true));
}

struct Rows { alignas(16) uint8_t rows[32][16], stored[32][16]; uint8_t loaded[5][32][4][4]; };

// Lane `l` names row `l ^ 5`.
__global__ void move_rows(Rows *it) {
  __shared__ uint4 rows[32];
  int lane = threadIdx.x;
  rows[lane] = *(uint4 *)it->rows[lane];
  __syncwarp();
  uint32_t address = __cvta_generic_to_shared(rows + (lane ^ 5));
#define LOAD(index, suffixes) { uint32_t *r = (uint32_t *)it->loaded[index][lane];                     \
    asm volatile("ldmatrix.sync.aligned." suffixes " {%0,%1,%2,%3}, [%4];"                             \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory"); }
  LOAD(0, "m16n16.x2.trans.shared.b8")
  LOAD(1, "m16n16.x2.trans.shared.b8x16.b6x16_p32")
  LOAD(2, "m16n16.x2.trans.shared.b8x16.b4x16_p64")
  LOAD(3, "m8n16.x4.shared.b8x16.b6x16_p32")
  LOAD(4, "m8n16.x4.shared.b8x16.b4x16_p64")
  uint4 own = *(uint4 *)it->rows[lane];
  asm volatile("stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [%0], {%1,%2,%3,%4};"
               :: "r"(address), "r"(own.x), "r"(own.y), "r"(own.z), "r"(own.w) : "memory");
  __syncwarp();
  if (lane == 0) asm volatile("st.bulk.weak.shared::cta [%0], 24, 0;" :: "r"((uint32_t)__cvta_generic_to_shared(rows)) : "memory");
  __syncwarp();
  *(uint4 *)it->stored[lane] = rows[lane];
}

void rows() {
  Rows *it = managed<Rows>();
  move_rows<<<1, 32>>>(it);
  cudaDeviceSynchronize();
  auto element = [&](int row, int column, int bits) {
    unsigned __int128 whole;
    memcpy(&whole, it->rows[row ^ 5], 16);
    return int(whole >> column * bits) & ((1 << bits) - 1);
  };
  for (int lane = 0; lane < 32; lane++)
    for (int r = 0; r < 4; r++)
      for (int i = 0; i < 4; i++) {
        for (int form = 0; form < 3; form++)
          expect(it->loaded[form][lane][r][i] == element(r / 2 * 16 + lane % 4 * 4 + i, lane / 4 + r % 2 * 8, 8 - 2 * form), "m16n16");
        for (int form = 3; form < 5; form++)
          expect(it->loaded[form][lane][r][i] == element(r * 8 + lane / 4, lane % 4 * 4 + i, 12 - 2 * form), "m8n16");
        int row = (r * 8 + lane % 4 * 2 + i % 2) ^ 5, column = lane / 4 + i / 2 * 8;
        expect(it->stored[row][column] == (row * 16 + column < 24 ? 0 : it->rows[lane][4 * r + i]), "m16n8 or st.bulk");
      }
  cudaFree(it);
}

// Loads elements 128 to 255 of rows 2 and 3, of which the second lies outside the tensor.
__global__ void load_tile(const __grid_constant__ CUtensorMap map, int bytes, uint8_t *out) {
  __shared__ __align__(128) uint8_t tile[256];
  __shared__ uint64_t landed;
  for (uint8_t &byte : tile) byte = 0xee;
  asm volatile("{.reg .pred p; mbarrier.init.shared.b64 [%0], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
               "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [%2], [%3, {128, 2}], [%0];"
               "again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again;}"
               :: "l"(__cvta_generic_to_shared(&landed)), "r"(bytes), "l"(__cvta_generic_to_shared(tile)), "l"(&map) : "memory");
  memcpy(out, tile, 256);
}

// Each 16 elements take `bytes` in the tensor, and `room` in the tile.
void packed_tensor(CUtensorMapDataType type, int bytes, int room) {
  void *encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12080, cudaEnableDefault);
  uint8_t *tensor = managed<uint8_t>(3 * 16 * bytes), *out = managed<uint8_t>(256);
  cuuint64_t sizes[] = {256, 3}, stride = 16 * bytes;
  cuuint32_t box[] = {128, 2}, steps[] = {1, 1};
  CUtensorMap map;
  expect(!((decltype(&cuTensorMapEncodeTiled))encode)(&map, type, 2, tensor, sizes, &stride, box, steps, {}, {}, {}, {}), "the map");
  load_tile<<<1, 1>>>(map, 16 * bytes, out);
  cudaDeviceSynchronize();
  for (int group = 0; group < 16; group++)
    for (int i = 0; i < bytes; i++)
      expect(out[group * room + i] == (group < 8 ? tensor[2 * stride + (8 + group) * bytes + i] : 0), "a packed tile");
  cudaFree(tensor);
  cudaFree(out);
}

struct Scalars { float x[3]; uint32_t results[16]; };

__host__ __device__ uint32_t bits_of(float number) {
  uint32_t bits;
  memcpy(&bits, &number, 4);
  return number != number ? 0x7fffffff : bits;
}

// The headers use the instructions on the device, and plain C++ on the host.
__host__ __device__ void compute(Scalars &it) {
  auto [x, y, z] = it.x;
  uint32_t *out = it.results, any = bits_of(z) >> 12;
  auto both = [](auto pair) { return pair.x | uint32_t(pair.y) << 16; };
  *out++ = __nv_cvt_float2_to_fp4x2({x, y}, __NV_E2M1, cudaRoundNearest);
  *out++ = both(__nv_cvt_fp4x2_to_halfraw2(any, __NV_E2M1));
  for (auto kind : {__NV_E2M3, __NV_E3M2}) {
    *out++ = __nv_cvt_float2_to_fp6x2({x, y}, kind, cudaRoundNearest);
    *out++ = both(__nv_cvt_fp6x2_to_halfraw2(any & 0x3f3f, kind));
  }
  for (auto rounding : {cudaRoundZero, cudaRoundPosInf})
    for (auto saturation : {__NV_NOSAT, __NV_SATFINITE}) *out++ = __nv_cvt_float2_to_e8m0x2({x, y}, saturation, rounding);
  *out++ = both(__nv_cvt_e8m0x2_to_bf162raw(any));
  *out++ = __nv_cvt_bfloat162raw_to_e8m0x2({uint16_t(any), uint16_t(bits_of(x) >> 16)}, __NV_SATFINITE, cudaRoundPosInf);
  float low = fmaf(x, y, z), high = fmaf(y, z, x), least = fminf(fminf(fabsf(x), fabsf(y)), fabsf(z));
  float greatest = x != x || y != y || z != z ? NAN : fmaxf(fmaxf(x, y), z);
#ifdef __CUDA_ARCH__
  asm("{.reg .b64 a, b, c; mov.b64 a, {%2,%3}; mov.b64 b, {%3,%4}; mov.b64 c, {%4,%2}; fma.rn.f32x2 a, a, b, c; mov.b64 {%0,%1}, a;}"
      : "=f"(low), "=f"(high) : "f"(x), "f"(y), "f"(z));
  asm("min.abs.f32 %0, %1, %2, %3;" : "=f"(least) : "f"(x), "f"(y), "f"(z));
  asm("max.NaN.f32 %0, %1, %2, %3;" : "=f"(greatest) : "f"(x), "f"(y), "f"(z));
#endif
  for (float result : {low, high, least, greatest + 0.0f}) *out++ = bits_of(result);
}

__global__ void compute_all(Scalars *all) { compute(all[blockIdx.x * blockDim.x + threadIdx.x]); }

void scalars() {
  const int COUNT = 4096;
  const float edges[] = {0, -0.0f, NAN, INFINITY, -INFINITY, 3e38f, 0x1p-127f, 0x1.2p-127f, 0x1p-140f, 0x1p127f};
  Scalars *all = managed<Scalars>(COUNT);
  for (int i = 0; i < COUNT; i++)
    for (float &x : all[i].x)
      if (int kind = random_bits() % 4) x = kind == 1 ? edges[random_bits() % 10] : ldexpf(int(random_bits() % 65) - 32, -int(random_bits() % 8));
      else if (x != x) x = -NAN; // The host's `fminf` minds a signalling NaN.
  compute_all<<<COUNT / 128, 128>>>(all);
  cudaDeviceSynchronize();
  for (int i = 0; i < COUNT; i++) {
    Scalars own = all[i];
    compute(own);
    for (int result = 0; result < 16; result++) {
      char what[80];
      snprintf(what, sizeof what, "result %d of %a %a %a", result, own.x[0], own.x[1], own.x[2]);
      expect(own.results[result] == all[i].results[result], what);
    }
  }
  cudaFree(all);
}

int main() {
  products();
  rows();
  packed_tensor(CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 8, 8);
  packed_tensor(CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 8, 16);
  packed_tensor(CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B, 12, 16);
  scalars();
  if (!failures) puts("ok");
}
