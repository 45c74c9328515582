// Programs for a real GPU, chosen by the first argument. `check` says what the marks mean.
#include <chrono>
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda_pipeline.h>
#include <sys/wait.h>
#include <unistd.h>

static int *zeros(size_t count) {
  int *memory;
  cudaMalloc(&memory, count * sizeof(int));
  cudaMemset(memory, 0, count * sizeof(int));
  return memory;
}

static int take(int *memory, int index = 0) {
  int value;
  if (cudaMemcpy(&value, memory + index, sizeof value, cudaMemcpyDeviceToHost) != cudaSuccess) return -1;
  cudaFree(memory);
  return value;
}

__global__ void fill(int *out, int value) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;  // overrun, flood, view_overrun, async_overrun, skipped: out-of-bounds
}

__global__ void refill(int *out) {
  out[threadIdx.x] = 1;  // freed, freed_large, freed_async: use-after-free
}

__global__ void through_table(int **rows, int index, int *out) {
  *out = rows[threadIdx.x][index];  // loaded_overrun, loaded_underrun: out-of-bounds
}

__global__ void follow(int **rows, int *out) {
  *out = **rows;  // loaded_null, loaded_wild: invalid-pointer
}

__global__ void local_array(int *out, int index) {
  int cells[16];
  for (int i = 0; i < 16; i++) cells[i] = out[i];
  *out = cells[index];  // local_overrun: out-of-bounds
}

__constant__ int weights[8];
__device__ int total;
__managed__ int visible;

__global__ void weigh(int index) {
  static int calls;
  total += weights[index];  // constant_overrun: out-of-bounds
  visible = total + 100 * ++calls;
}

__device__ __noinline__ int read_anywhere(const int *cells, int index) {
  return cells[index];  // generic_overrun: out-of-bounds
}

__global__ void all_spaces(int *out, int index) {
  __shared__ int tile[4];
  int own[4] = {1, 1, 1, 1};
  tile[0] = 2;
  *out = read_anywhere(own, 0) + read_anywhere(tile, 0) + read_anywhere(weights, 0) + read_anywhere(out, index);
}

__global__ void sum_range(const int *begin, const int *end, const int *one_based, int *out) {
  for (const int *cell = end; cell != begin;) *out += *--cell + one_based[cell - begin + 1];
}

__global__ void stage(const int *in, int *out, int from) {
  __shared__ __align__(16) int tile[128];
  __pipeline_memcpy_async(tile + 4 * threadIdx.x, in + from + 4 * threadIdx.x, 16);  // copy_overrun: out-of-bounds
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  if (threadIdx.x == 0) *out = tile[127];
}

struct Shape {
  __device__ virtual int corner(const int *cells) const = 0;
};
struct Square : Shape {
  __device__ int corner(const int *cells) const override { return cells[3]; }
};
struct Hexagon : Shape {
  __device__ int corner(const int *cells) const override {
    return cells[5] + 6;  // virtual_overrun: out-of-bounds
  }
};
__global__ void make_shape(Shape **shape, bool square) { *shape = square ? (Shape *)new Square : new Hexagon; }
__global__ void use_shape(Shape **shape, int *cells) { cells[0] = (*shape)->corner(cells); }

__global__ void make_row(int **rows) { rows[threadIdx.x] = new int[10]; }
__global__ void use_row(int **rows, int index, int *out) {
  rows[threadIdx.x][index] = 3;  // heap_overrun: out-of-bounds
  atomicAdd(out, rows[threadIdx.x][index]);
  delete[] rows[threadIdx.x];
}

static int with_heap(int *out, int index) {
  int **rows = (int **)zeros(2 * 64);
  make_row<<<1, 64>>>(rows), use_row<<<1, 64>>>(rows, index, out);
  return cudaFree(rows), take(out);
}

__global__ void count_blocks(int *count) {
  if (threadIdx.x == 0) atomicAdd(count, 1);
  cooperative_groups::this_grid().sync();
  if (threadIdx.x == 0 && blockIdx.x == 0) count[1] = count[0];
}

__global__ void __cluster_dims__(2, 1, 1) ask_neighbour(int *out) {
  __shared__ int rank[32];
  auto cluster = cooperative_groups::this_cluster();
  rank[threadIdx.x] = cluster.block_rank() + 5;
  cluster.sync();
  int sum = *cluster.map_shared_rank(rank, cluster.block_rank() ^ 1) + read_anywhere(rank, threadIdx.x) * 10;
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
  cluster.sync();
}

__global__ void use_all_shared(int *out, int last) {
  extern __shared__ int cells[];
  cells[last - threadIdx.x] = 9;
  __syncthreads();
  if (threadIdx.x == 1) *out = cells[last];
}

__global__ void wait_for_host(volatile int *flag) {
  while (*flag == 0) {}
  *flag = 2;
}

// It ends by itself, so it is safe even if the watchdog fails.
__global__ void four_seconds(int *out) {
  long long start = clock64();
  while (threadIdx.x == 3 && clock64() - start < 7000000000) {}  // slow: hang
  __syncthreads();
  out[threadIdx.x] = 1;
}

// One block works for `seconds` while all the others poll.
__global__ void one_works(volatile int *done, int *out, int seconds) {
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    for (long long start = clock64(); clock64() - start < seconds * 1750000000LL;) {}
    *done = 1;
  }
  while (*done == 0) {}
  atomicExch(out, 1);
}

// Only polling loops run, but the lock changes hands.
__global__ void take_turns(int *lock, int *out) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  __nanosleep(1000000), __nanosleep(1000000), __nanosleep(1000000), atomicAdd(out, 1);
  atomicExch(lock, 0);
  __syncthreads();
}

__global__ void await(volatile int *flag) {
  while (*flag == 0) {}  // forgotten, forgotten_beside_stream: deadlock
}

static cudaStream_t side_stream() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

// A kernel that gives no sign of work runs for seconds, and then a fill releases the one that polls.
static bool released_by_stream(int *flag, int *out) {
  cudaStream_t one = side_stream(), two = side_stream();
  // Both kernels are loaded first, since that waits for the device.
  cudaMemset(out, 1, 4), await<<<1, 1>>>(out), four_seconds<<<1, 64>>>(out), cudaDeviceSynchronize();
  await<<<1, 1, 0, one>>>(flag), four_seconds<<<1, 64, 0, two>>>(out), cudaMemsetAsync(flag, 1, 4, two);
  return cudaDeviceSynchronize() == cudaSuccess && take(flag) != 0 && take(out) == 1;
}

__global__ void give_up(int *out) {
  if (threadIdx.x == 5) __trap();  // trap: assert
  out[threadIdx.x] = 1;
}

__global__ void greet() { printf("%s %d\n", "thread", threadIdx.x); }
__global__ void nothing(int *a, int *b, int *c) { if (threadIdx.x == 999) *a = *b + *c; }

static bool with_table(int *row, bool follows, int index) {
  int **rows = (int **)zeros(2), *out = zeros(1);
  cudaMemcpy(rows, &row, sizeof row, cudaMemcpyHostToDevice);
  follows ? follow<<<1, 1>>>(rows, out) : through_table<<<1, 1>>>(rows, index, out);
  return take(out) == 0 && cudaFree(rows) == cudaSuccess && cudaFree(row) == cudaSuccess;
}

static bool with_shape(int cell_count) {
  int *cells = zeros(cell_count);
  Shape **shape = (Shape **)zeros(2);
  make_shape<<<1, 1>>>(shape, false);
  use_shape<<<1, 1>>>(shape, cells);
  return take(cells) == 6 && cudaFree(shape) == cudaSuccess;
}

static bool explicit_graph() {
  int *out = zeros(32), value = 4;
  void *arguments[] = {&out, &value};
  cudaKernelNodeParams wanted = {(void *)fill, 1, 32, 0, arguments}, got;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t exec;
  cudaGraphCreate(&graph, 0);
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &wanted);
  cudaGraphInstantiate(&exec, graph, 0);
  cudaGraphKernelNodeGetParams(node, &got);
  value = 5;
  got.kernelParams = arguments;
  cudaGraphExecKernelNodeSetParams(exec, node, &got);
  cudaGraphLaunch(exec, 0);
  printf("the node has our function: %d\n", got.func == (void *)fill);
  return take(out, 31) == 5;
}

static bool imported() {
  int pipe_ends[2], status;
  cudaIpcMemHandle_t handle;
  if (pipe(pipe_ends)) return false;
  if (fork() == 0) {
    int *theirs;
    if (read(pipe_ends[0], &handle, sizeof handle) < 0) _exit(1);
    cudaIpcOpenMemHandle((void **)&theirs, handle, cudaIpcMemLazyEnablePeerAccess);
    fill<<<1, 32>>>(theirs, 8);
    _exit(cudaDeviceSynchronize());
  }
  int *ours = zeros(32);
  cudaDeviceSynchronize();
  cudaIpcGetMemHandle(&handle, ours);
  return write(pipe_ends[1], &handle, sizeof handle) > 0 && wait(&status) > 0 && status == 0 && take(ours, 31) == 8;
}

static bool launch_cost() {
  int *a = zeros(1), *b = zeros(1), *c = zeros(1);
  double best = 1e9;
  for (int round = 0; round < 50; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 200; i++) nothing<<<1, 1>>>(a, b, c);
    best = std::min(best, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    cudaDeviceSynchronize();
  }
  printf("%.2f us a launch\n", best / 200);
  return take(a) + take(b) + take(c) == 0;
}

#define SCENARIO(name) if (!strcmp(chosen, #name))
static bool run(const char *chosen) {
  SCENARIO(imported) return imported();
  SCENARIO(launch_cost) return launch_cost();
  int *out = zeros(100);
  SCENARIO(overrun) return fill<<<1, 128>>>(out, 1), take(out) == -1;
  SCENARIO(skipped) return fill<<<1, 128>>>(out, 1), fill<<<1, 128>>>(out, 2), take(out) == 2;
  SCENARIO(flood) return fill<<<100000, 256>>>(out, 1), take(out) == -1;
  SCENARIO(view_overrun) return fill<<<1, 64>>>(out + 50, 1), take(out) == -1;
  SCENARIO(freed) return cudaFree(out), zeros(100), refill<<<1, 1>>>(out), cudaDeviceSynchronize() == 700;
  SCENARIO(freed_large) return out = zeros(1 << 28), cudaFree(out), refill<<<1, 1>>>(out), cudaDeviceSynchronize() == 700;
  SCENARIO(freed_async) return cudaMallocAsync(&out, 400, 0), cudaFreeAsync(out, 0), refill<<<1, 1>>>(out), take(out) == -1;
  SCENARIO(async_overrun) return cudaMallocAsync(&out, 400, 0), fill<<<1, 128>>>(out, 1), take(out) == -1;
  SCENARIO(loaded) return with_table(out, false, 99);
  SCENARIO(loaded_overrun) return !with_table(out, false, 5000);
  SCENARIO(loaded_underrun) return !with_table(out, false, -1);
  SCENARIO(loaded_null) return !with_table(nullptr, true, 0);
  SCENARIO(loaded_wild) return !with_table((int *)0x123456789000, true, 0);
  SCENARIO(local_overrun) return local_array<<<1, 1>>>(out, 16), take(out) == -1;
  SCENARIO(constant_overrun) return weigh<<<1, 1>>>(8), take(out) == -1;
  SCENARIO(generic) return all_spaces<<<1, 1>>>(out, 99), take(out) == 3;
  SCENARIO(generic_overrun) return all_spaces<<<1, 1>>>(out, 100), take(out) == -1;
  SCENARIO(copy_overrun) return stage<<<1, 32>>>(zeros(128), out, 4), take(out) == -1;
  SCENARIO(virtual_call) return with_shape(6) && take(out) == 0;
  SCENARIO(virtual_overrun) return !with_shape(5);
  SCENARIO(heap) return with_heap(out, 9) == 3 * 64;
  SCENARIO(heap_overrun) return with_heap(out, 10) == -1;
  SCENARIO(slow) return four_seconds<<<1, 64>>>(out), take(out) == -1;
  SCENARIO(twenty_seconds) return one_works<<<64, 32>>>(out + 1, out, 20), take(out) == 1;
  SCENARIO(lock_chain) return take_turns<<<64, 32>>>(out + 1, out), take(out) == 64 * 32;
  SCENARIO(released_by_stream) return released_by_stream(zeros(1), out);
  SCENARIO(forgotten) return await<<<4, 64>>>(out), take(out) == -1;
  SCENARIO(forgotten_beside_stream) {
    int *other = zeros(32);
    cudaDeviceSynchronize(), fill<<<1, 32, 0, side_stream()>>>(other, 1), await<<<1, 1, 0, side_stream()>>>(out);
    return cudaDeviceSynchronize() == cudaErrorLaunchTimeout;
  }
  SCENARIO(trap) return give_up<<<1, 32>>>(out), cudaDeviceSynchronize() == 719;
  SCENARIO(print) return greet<<<1, 1>>>(), take(out) == 0;
  SCENARIO(cluster) return ask_neighbour<<<2, 32>>>(out), take(out, 1) == 65;
  SCENARIO(graph) return explicit_graph() && take(out) == 0;
  SCENARIO(reset) return cudaFree(out), cudaDeviceReset(), out = zeros(32), fill<<<1, 32>>>(out, 3), take(out, 31) == 3;
  SCENARIO(long_copy) {
    int host[101] = {};
    return cudaMemcpy(out, host, sizeof host, cudaMemcpyHostToDevice) == 1;  // long_copy: out-of-bounds
  }
  SCENARIO(variables) {
    int values[8] = {0, 0, 7};
    cudaMemcpyToSymbol(weights, values, sizeof values);
    weigh<<<1, 1>>>(2), weigh<<<1, 1>>>(2);
    cudaMemcpyFromSymbol(values, total, sizeof(int));
    return values[0] == 14 && visible == 214 && take(out) == 0;
  }
  SCENARIO(range) {
    int *cells = zeros(128);
    fill<<<1, 128>>>(cells, 1), sum_range<<<1, 1>>>(cells, cells + 128, cells - 1, out);
    return take(cells) == 1 && take(out) == 256;
  }
  SCENARIO(full_grid) {
    int each, processors;
    void *arguments[] = {&out};
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, count_blocks, 256, 0);
    cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
    cudaLaunchCooperativeKernel(count_blocks, each * processors, 256, arguments);
    return take(out, 1) == each * processors;
  }
  SCENARIO(all_shared) {
    int bytes;
    cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    cudaFuncSetAttribute(use_all_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    return use_all_shared<<<1, 1024, bytes>>>(out, bytes / 4 - 1), take(out) == 9;
  }
  SCENARIO(asynchronous) {
    volatile int *flag;
    cudaMallocHost((void **)&flag, 4);
    *flag = 0;
    wait_for_host<<<1, 1>>>(flag);
    *flag = 1;
    return take(out) == 0 && *flag == 2 && cudaFreeHost((void *)flag) == cudaSuccess;
  }
  return false;
}

// clean: loaded, generic, virtual_call, print, cluster, reset, variables, range, full_grid, all_shared
// clean: twenty_seconds, lock_chain, released_by_stream
// clean: heap, asynchronous, imported, launch_cost
// same output: graph
// options of slow: --kernel-timeout 1s
// options of skipped: --keep-going
int main(int, char **arguments) { puts(run(arguments[1]) ? "ok" : "wrong"); }
