// Correct uses of NVIDIA's libraries, and a fault in one that has no PTX. `check` says what the marks mean.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <cub/cub.cuh>
#include <cublas_v2.h>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value & 1; }
};

static bool algorithms() {
  std::vector<int> host(1000003), sums(host.size());
  for (size_t i = 0; i < host.size(); i++) host[i] = i * 2654435761u % 1000;
  thrust::device_vector<int> values = host, other(host.size());
  std::sort(host.begin(), host.end());
  std::partial_sum(host.begin(), host.end(), sums.begin());
  thrust::sort(values.begin(), values.end());
  thrust::inclusive_scan(values.begin(), values.end(), other.begin());
  bool right = other[777777] == sums[777777] && thrust::reduce(values.rbegin(), values.rend()) == sums.back();
  auto odd_end = thrust::copy_if(values.begin(), values.end(), other.begin(), IsOdd());
  return right && odd_end - other.begin() == std::count_if(host.begin(), host.end(), IsOdd());
}

// Keys of all 32 bits, in structures with padding.
struct Record {
  unsigned key;
  char tag;
  double weight;
  __host__ __device__ bool operator<(const Record &other) const { return key < other.key; }
};

static thrust::device_vector<unsigned> scrambled(size_t count) {
  thrust::device_vector<unsigned> keys(count);
  thrust::tabulate(keys.begin(), keys.end(), thrust::placeholders::_1 * 2654435761u);
  return keys;
}

__global__ void make_records(Record *records, const unsigned *keys) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  records[i].key = keys[i], records[i].tag = 1, records[i].weight = i;
}

static bool sort_records() {
  auto keys = scrambled(999 * 101);
  Record *records;
  cudaMalloc(&records, keys.size() * sizeof(Record));
  make_records<<<999, 101>>>(records, keys.data().get());
  thrust::sort(thrust::device, records, records + keys.size());
  bool right = thrust::is_sorted(thrust::device, records, records + keys.size());
  return cudaFree(records), right;
}

static bool by_key() {
  auto keys = scrambled(50000021), groups = keys;
  thrust::device_vector<double> values(keys.size(), 1), sums(256);
  thrust::transform(keys.begin(), keys.end(), keys.begin(), thrust::placeholders::_1 >> 24);
  thrust::sort_by_key(keys.begin(), keys.end(), values.begin());
  auto ends = thrust::reduce_by_key(keys.begin(), keys.end(), values.begin(), groups.begin(), sums.begin());
  return ends.second == sums.end() && thrust::reduce(sums.begin(), sums.end()) == keys.size();
}

static bool histogram() {
  auto words = scrambled(100003);
  thrust::device_vector<int> counts(256);
  thrust::device_vector<char> scratch(1 << 22);
  size_t bytes = scratch.size();
  auto *samples = (unsigned char *)words.data().get();
  cub::DeviceHistogram::HistogramEven(scratch.data().get(), bytes, samples, counts.data().get(), 257, 0, 256, 400011);
  return thrust::reduce(counts.begin(), counts.end()) == 400011;
}

// A partial tile through the algorithms of a block, which share their scratch space.
__global__ void in_one_block(const unsigned *keys, int *out, int count) {
  using Load = cub::BlockLoad<unsigned, 96, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<unsigned, 96, 3>;
  using Scan = cub::BlockScan<int, 96, cub::BLOCK_SCAN_RAKING>;
  using Reduce = cub::BlockReduce<int, 96, cub::BLOCK_REDUCE_RAKING>;
  __shared__ union {
    Load::TempStorage load;
    Sort::TempStorage sort;
    Scan::TempStorage scan;
    Reduce::TempStorage reduce;
  } scratch;
  unsigned items[3];
  Load(scratch.load).Load(keys, items, count, ~0u);
  __syncthreads();
  Sort(scratch.sort).Sort(items, 24, 32);
  __syncthreads();
  int rank = items[0] != ~0u;
  Scan(scratch.scan).InclusiveSum(rank, rank);
  __syncthreads();
  int sum = Reduce(scratch.reduce).Sum(rank, 50);
  if (threadIdx.x == 0) *out = sum;
}

static bool block_algorithms() {
  thrust::device_vector<int> out(1);
  in_one_block<<<1, 96>>>(scrambled(200).data().get(), out.data().get(), 200);
  return out[0] == 50 * 51 / 2;
}

// The arguments of this function are not checked, so its kernel does fault.
static bool unpack(bool in_bounds) {
  cublasHandle_t blas;
  float *values;
  int order = in_bounds ? 20 : 1 << 15;
  cublasCreate(&blas);
  cudaMalloc(&values, 4000);
  cublasStpttr(blas, CUBLAS_FILL_MODE_LOWER, order, values, values + 500, order);  // closed_fault: invalid-pointer
  bool right = (cudaDeviceSynchronize() == cudaSuccess) == in_bounds;
  cudaFree(values);
  cublasDestroy(blas);
  return right;
}

#define SCENARIO(name) if (!strcmp(chosen, #name)) return name();
static bool run(const char *chosen) {
  SCENARIO(algorithms) SCENARIO(sort_records) SCENARIO(by_key) SCENARIO(histogram) SCENARIO(block_algorithms)
  return unpack(!strcmp(chosen, "closed"));
}

// clean: algorithms, sort_records, by_key, histogram, block_algorithms, closed
int main(int, char **arguments) { puts(run(arguments[1]) ? "ok" : "wrong"); }
