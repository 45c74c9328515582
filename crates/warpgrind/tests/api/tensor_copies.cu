// Makes the tensor map that each line of a file describes, copies through it, and prints the line with the outcome.
//
// A line is an action and its settings. What follows "=>" is ignored, so the output can be the input again.
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

const int GLOBAL_BYTES = 1 << 16, SHARED_BYTES = 1 << 14, TENSOR_START = 4096;
const char *const ACTIONS[] = {"load", "store", "add", "min", "max", "inc", "dec", "and", "or", "xor"};

struct Copy {
  int action, rank, is_im2col, is_built, shared_offset, bytes;
  int at[5];
  unsigned short taps[3];
  // For a map that the kernel builds.
  uint64_t address, strides[5];
  uint32_t sizes[5], box[5], steps[5], type, interleave, swizzle, fill;
};

#define AT_1 "{%3}"
#define AT_2 "{%3,%4}"
#define AT_3 "{%3,%4,%5}"
#define AT_4 "{%3,%4,%5,%6}"
#define AT_5 "{%3,%4,%5,%6,%7}"
#define ISSUE(text)                                                                                              \
  asm volatile(text ::"r"(tile), "l"(map), "r"(gate), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), \
               "r"(c.at[4]), "h"(c.taps[0]), "h"(c.taps[1]), "h"(c.taps[2])                                      \
               : "memory")
#define LOAD(n, mode, taps)                                                                                      \
  if (c.rank == n && c.action == 0)                                                                              \
    ISSUE("cp.async.bulk.tensor." #n "d.shared::cluster.global" mode ".mbarrier::complete_tx::bytes [%0], [%1," \
          AT_##n "], [%2]" taps ";");
#define WRITE(n, number, kind, mode)      \
  if (c.rank == n && c.action == number) \
    ISSUE("cp" kind ".async.bulk.tensor." #n "d.global.shared::cta" mode ".bulk_group [%1," AT_##n "], [%0];");
#define WRITES(n, mode)                                                                                        \
  WRITE(n, 1, "", mode) WRITE(n, 2, ".reduce", ".add" mode) WRITE(n, 3, ".reduce", ".min" mode)               \
  WRITE(n, 4, ".reduce", ".max" mode) WRITE(n, 5, ".reduce", ".inc" mode) WRITE(n, 6, ".reduce", ".dec" mode) \
  WRITE(n, 7, ".reduce", ".and" mode) WRITE(n, 8, ".reduce", ".or" mode) WRITE(n, 9, ".reduce", ".xor" mode)
#define TILED(n) LOAD(n, ".tile", "") WRITES(n, ".tile")
#define IM2COL(n, taps) LOAD(n, ".im2col", taps) WRITES(n, ".im2col_no_offs")

__device__ void issue(const Copy &c, const void *map, unsigned tile, unsigned gate) {
  if (c.is_im2col) {
    IM2COL(3, ",{%8}") IM2COL(4, ",{%8,%9}") IM2COL(5, ",{%8,%9,%10}")
  } else {
    TILED(1) TILED(2) TILED(3) TILED(4) TILED(5)
  }
}

#define REPLACE(field, rest, ...) \
  asm volatile("tensormap.replace.tile." field ".shared::cta.b1024." rest ";" ::"r"(draft), __VA_ARGS__ : "memory")
#define DIMENSION(n)                                                          \
  if (n < c.rank) {                                                           \
    REPLACE("global_dim", "b32 [%0]," #n ",%1", "r"(c.sizes[n]));             \
    REPLACE("box_dim", "b32 [%0]," #n ",%1", "r"(c.box[n]));                  \
    REPLACE("element_stride", "b32 [%0]," #n ",%1", "r"(c.steps[n]));         \
  }
#define STRIDE(n) if (n + 1 < c.rank) REPLACE("global_stride", "b64 [%0]," #n ",%1", "l"(c.strides[n]));
#define CHOICE(field, value, n) if (value == n) REPLACE(field, "b32 [%0],%1", "n"(n));
#define TYPES(n) CHOICE("elemtype", c.type, n) CHOICE("elemtype", c.type, n + 1) CHOICE("elemtype", c.type, n + 2)

// Starts from zeros, as Triton does. `built=2` leaves out the sizes, the box and the steps.
__device__ void build(const Copy &c, unsigned draft) {
  REPLACE("global_address", "b64 [%0],%1", "l"(c.address));
  REPLACE("rank", "b32 [%0],%1", "r"(c.rank - 1));
  if (c.is_built == 1) { DIMENSION(0) DIMENSION(1) DIMENSION(2) DIMENSION(3) DIMENSION(4) }
  STRIDE(0) STRIDE(1) STRIDE(2) STRIDE(3)
  TYPES(1) TYPES(4) TYPES(7) TYPES(10)
  CHOICE("interleave_layout", c.interleave, 1) CHOICE("interleave_layout", c.interleave, 2)
  CHOICE("swizzle_mode", c.swizzle, 1) CHOICE("swizzle_mode", c.swizzle, 2) CHOICE("swizzle_mode", c.swizzle, 3)
  CHOICE("fill_mode", c.fill, 1)
}

__global__ void transfer(const __grid_constant__ CUtensorMap given, Copy c, CUtensorMap *built, uint32_t *image) {
  __shared__ alignas(1024) uint32_t tile[SHARED_BYTES / 4];
  __shared__ alignas(128) uint32_t draft[32];
  __shared__ uint64_t landed;
  unsigned gate = __cvta_generic_to_shared(&landed), draft_at = __cvta_generic_to_shared(draft);
  for (int i = threadIdx.x; i < SHARED_BYTES / 4; i += 32) tile[i] = image[i];
  draft[threadIdx.x] = 0;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(gate) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncwarp();
  if (c.is_built) {
    if (threadIdx.x == 0) build(c, draft_at);
    __syncwarp();
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
                 "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(built), "r"(draft_at) : "memory");
    __syncwarp();
  }
  if (threadIdx.x == 0) {
    issue(c, c.is_built ? built : &given, __cvta_generic_to_shared(tile) + c.shared_offset, gate);
    if (c.action == 0) {
      asm volatile("{ .reg .pred done; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                   "again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra again; }"
                   ::"r"(gate), "r"(c.bytes) : "memory");
    } else {
      asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    }
  }
  __syncwarp();
  for (int i = threadIdx.x; i < SHARED_BYTES / 4; i += 32) image[i] = tile[i];
}

struct Settings {
  std::map<std::string, std::vector<int64_t>> values;

  int64_t get(const char *name, int64_t otherwise = 0, size_t index = 0) {
    return index < values[name].size() ? values[name][index] : otherwise;
  }

  template <class T, int N> void fill(T (&list)[N], const char *name, int64_t otherwise = 0) {
    for (int i = 0; i < N; i++) list[i] = get(name, otherwise, i);
  }
};

// Without a seed, each 16 bits count up. With one, they are random, and often the edges of a floating-point format.
std::vector<uint16_t> contents(int bytes, uint16_t first, uint32_t seed) {
  const uint16_t edges[] = {0, 0, 1, 0x8000, 0x8001, 0x0fff, 0x1000, 0x3000, 0x3f80, 0x7c00, 0x7f7f, 0x7f80, 0xff80, 0xffff};
  std::vector<uint16_t> words(bytes / 2);
  uint32_t state = seed + first;
  for (size_t i = 0; i < words.size(); i++) {
    state = state * 1664525 + 1013904223;
    words[i] = !seed ? first + i : state >> 31 ? edges[(state >> 16) % 14] : state >> 12;
  }
  return words;
}

uint32_t digest(const std::vector<uint16_t> &words) {
  uint32_t hash = 2166136261;
  for (uint16_t word : words) hash = (hash ^ word ^ hash >> 15) * 16777619;
  return hash;
}

template <class Function> Function *find(const char *name) {
  void *entry = nullptr;
  cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault);
  return (Function *)entry;
}
#define DRIVER(name) find<decltype(name)>(#name)

CUresult encode(Settings &s, CUtensorMap *map, char *address) {
  cuuint64_t sizes[6], strides[6];
  cuuint32_t box[6], steps[6], rank = s.values["sizes"].size();
  int lower[4], upper[4];
  s.fill(sizes, "sizes"), s.fill(strides, "strides"), s.fill(box, "box"), s.fill(steps, "steps", 1);
  s.fill(lower, "lower"), s.fill(upper, "upper");
  auto type = CUtensorMapDataType(s.get("type"));
  auto interleave = CUtensorMapInterleave(s.get("interleave"));
  auto swizzle = CUtensorMapSwizzle(s.get("swizzle"));
  auto promotion = CUtensorMapL2promotion(s.get("promotion"));
  auto fill = CUtensorMapFloatOOBfill(s.get("fill"));
  if (s.get("im2col"))
    return DRIVER(cuTensorMapEncodeIm2col)(map, type, rank, address, sizes, strides, lower, upper, box[0], box[1],
                                           steps, interleave, swizzle, promotion, fill);
  return DRIVER(cuTensorMapEncodeTiled)(map, type, rank, address, sizes, s.get("no_strides") ? nullptr : strides, box,
                                        steps, interleave, swizzle, promotion, fill);
}

char *global;
uint32_t *image;
CUtensorMap *built;

// Returns whether the context is still usable.
bool run(const std::string &action, Settings &s) {
  CUtensorMap maps[2] = {}, *map = (CUtensorMap *)((char *)maps + s.get("map_offset"));
  char *address = s.get("address", -1) < 0 ? global + TENSOR_START + s.get("offset") : (char *)s.get("address");
  CUresult refusal = s.get("built") || s.get("blank") ? CUDA_SUCCESS : encode(s, map, address);
  if (!refusal && s.get("moved")) refusal = DRIVER(cuTensorMapReplaceAddress)(map, address + s.get("moved"));
  if (refusal || action == "encode") return printf("status %d\n", refusal);

  Copy c = {};
  while (action != ACTIONS[c.action]) c.action++;
  c.rank = s.values["at"].size(), c.is_im2col = s.get("as_im2col", s.get("im2col")), c.is_built = s.get("built");
  c.shared_offset = s.get("shared"), c.bytes = s.get("bytes"), c.address = (uint64_t)address;
  c.type = s.get("type"), c.interleave = s.get("interleave"), c.swizzle = s.get("swizzle"), c.fill = s.get("fill");
  s.fill(c.at, "at"), s.fill(c.taps, "taps"), s.fill(c.sizes, "sizes"), s.fill(c.strides, "strides");
  s.fill(c.box, "box"), s.fill(c.steps, "steps", 1);
  auto tensor = contents(GLOBAL_BYTES, 1, s.get("seed")), tile = contents(SHARED_BYTES, 0xa000, s.get("seed"));
  cudaMemcpy(global, tensor.data(), GLOBAL_BYTES, cudaMemcpyHostToDevice);
  cudaMemcpy(image, tile.data(), SHARED_BYTES, cudaMemcpyHostToDevice);
  transfer<<<1, 32>>>(*map, c, built, image);
  if (cudaError_t fault = cudaDeviceSynchronize()) return !printf("fault %d\n", fault);
  auto &result = c.action == 0 ? tile : tensor;
  cudaMemcpy(result.data(), c.action == 0 ? (void *)image : global, result.size() * 2, cudaMemcpyDeviceToHost);
  return printf("%08x\n", digest(result));
}

int main(int, char **arguments) {
  cudaMalloc(&global, GLOBAL_BYTES), cudaMalloc(&image, SHARED_BYTES), cudaMalloc(&built, sizeof *built);
  std::ifstream file(arguments[1]);
  for (std::string line, action, word; getline(file, line);) {
    line = line.substr(0, line.find(" =>"));
    std::istringstream words(line);
    Settings settings;
    for (words >> action; words >> word;) {
      std::istringstream numbers(word.substr(word.find('=') + 1));
      for (std::string number; getline(numbers, number, ',');)
        settings.values[word.substr(0, word.find('='))].push_back(stoll(number));
    }
    printf("%s => ", line.c_str());
    if (!run(action, settings)) return 1;
  }
  cudaFree(global), cudaFree(image), cudaFree(built);
}
