// Launches that repeat, or nearly. Usage: repeats SCENARIO [SEED]. Each scenario prints what memory then holds.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

const int N = 2048, BYTES = N * 4, ROUNDS = 50;
#define GRID N / 256, 256
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__constant__ unsigned salt;
__device__ unsigned table[N];

// Costly enough that copies of its memory pay.
__device__ unsigned mix(unsigned x) {
#pragma unroll 1
  for (int i = 0; i < 40; i++) x = (x ^ x >> 7) * 2654435761u + salt;
  return x;
}

__global__ void map(unsigned *out, const unsigned *in, int count) {
  if (INDEX < count) out[INDEX] = mix(in[INDEX]);
}
__global__ void copy(unsigned *out, const unsigned *in, int count) {
  unsigned value = in[INDEX];
  if (mix(INDEX) && INDEX < count) out[INDEX] = value;
}
__global__ void accumulate(unsigned *out, const unsigned *in, int) { out[INDEX] += mix(in[INDEX]); }
__global__ void saturate(unsigned *out, const unsigned *in, int) { out[INDEX] |= mix(in[INDEX]); }
__global__ void count_up(unsigned *out, const unsigned *in, int) { atomicAdd(&out[mix(in[INDEX]) % 64], 1); }
__global__ void to_table(unsigned *, const unsigned *in, int) { table[INDEX] = mix(in[INDEX]); }
__global__ void from_table(unsigned *out, const unsigned *, int) { out[INDEX] = mix(table[INDEX]); }
// Neither object is among the arguments.
__global__ void indirect(unsigned **pointers) { pointers[0][INDEX] = mix(pointers[1][INDEX]); }
// The code does not show that it reads `out`.
__global__ void by_distance(unsigned *out, const unsigned *in, long distance) { out[INDEX] = mix(in[distance + INDEX]); }
__global__ void fetch(unsigned *out, cudaTextureObject_t in) { out[INDEX] = mix(tex1Dfetch<unsigned>(in, INDEX)); }

__global__ void clocked(unsigned *out, const unsigned *, int) { out[INDEX] = clock(); }
__global__ void numbered(unsigned *out, const unsigned *, int) { asm("mov.u32 %0, %%gridid;" : "=r"(out[INDEX])); }
__global__ void printing(unsigned *, const unsigned *, int) {
  if (INDEX == 0) printf("printed\n");
}
__global__ void allocating(unsigned *out, const unsigned *, int) {
  if (INDEX == 0) out[0] = malloc(16) != nullptr;
}
__global__ void exchanging(unsigned *out, const unsigned *, int) { atomicExch(out, INDEX); }
__global__ void racing(unsigned *out, const unsigned *, int) { out[0] = INDEX; }

__global__ void raise_and_wait(volatile unsigned *flag) {
  for (*flag = 1; *flag;) {}
}

typedef void (*Kernel)(unsigned *, const unsigned *, int);

unsigned *device_buffer(bool is_defined = true) {
  unsigned *buffer;
  cudaMalloc(&buffer, BYTES);
  if (is_defined) cudaMemset(buffer, 1, BYTES);
  return buffer;
}

void show(const unsigned *buffer) {
  static unsigned host[N];
  cudaDeviceSynchronize();
  cudaMemcpy(host, buffer, BYTES, cudaMemcpyDefault);
  uint64_t digest = 0;
  for (unsigned word : host) digest = (digest + word) * 0x9e3779b97f4a7c15 ^ digest >> 29;
  printf("%016lx\n", digest);
}

// Short phrases of random calls, each said several times, with a stray call now and then.
void random_calls(unsigned seed) {
  std::mt19937 random(seed);
  const int MANAGED = 4, PINNED = 5, BUFFERS = 6;
  unsigned *buffers[BUFFERS] = {device_buffer(), device_buffer(), device_buffer(), device_buffer(false)}, **pointers;
  cudaMallocManaged(&buffers[MANAGED], BYTES);
  cudaMallocHost(&buffers[PINNED], BYTES);
  cudaMalloc(&pointers, 16);
  cudaMemcpy(pointers, buffers, 16, cudaMemcpyHostToDevice);
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {buffers[0], cudaCreateChannelDesc<unsigned>(), BYTES};
  cudaTextureDesc sampling = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
  cudaStream_t streams[2] = {};
  cudaStreamCreateWithFlags(&streams[1], cudaStreamNonBlocking);
  std::vector<unsigned> host(N);

  const int HOST_CALLS = 13, ALL_CALLS = 30;
  auto choose_call = [&](int choices) -> std::function<void()> {
    unsigned to = random() % BUFFERS, from = (to + 1 + random() % (BUFFERS - 1)) % BUFFERS, value = random() % 3;
    unsigned at = random() % N, count = random() % 2 ? N : at;
    cudaStream_t stream = streams[random() % 16 == 0];
    Kernel kernels[] = {map, map, map, copy, accumulate, saturate, count_up, to_table, from_table}, kernel = kernels[random() % 9];
    auto wait = cudaDeviceSynchronize;
    switch (random() % choices) {
      case 0: case 1: return [=, &buffers] { cudaMemsetAsync(buffers[to], value, BYTES, stream); };
      case 2: return [=, &buffers] { cudaMemset(buffers[to] + at, value, 1); };
      case 3: return [=, &buffers] { cudaMemset2D(buffers[to], 256, value, 100, BYTES / 256); };
      case 4: return [=, &buffers, &host] { cudaMemcpy(buffers[to], host.data(), BYTES, cudaMemcpyDefault); };
      case 5: return [=, &host] { host[at] = value; };
      case 6: return [=, &buffers] { cudaMemcpyAsync(buffers[to], buffers[from], count * 4, cudaMemcpyDefault, stream); };
      case 7: return [=, &buffers] { wait(), buffers[MANAGED + to % 2][at] += value; };
      case 8: return [=] { cudaMemcpyToSymbol(salt, &value, 4); };
      case 9: return [=] { cudaMemcpyToSymbol(table, &value, 4, at * 4); };
      case 10: return [=, &buffers] { show(buffers[to]); };
      case 11: return [=, &buffers] { cudaFree(buffers[3]), buffers[3] = device_buffer(false); };
      case 12: return [=, &buffers] { cudaMemcpy(pointers + to % 2, &buffers[from % 3], 8, cudaMemcpyHostToDevice); };
      case 13: case 14: return [=] { indirect<<<GRID, 0, stream>>>(pointers); };
      case 15: return [=, &buffers] { by_distance<<<GRID, 0, stream>>>(buffers[to], buffers[from], buffers[to] - buffers[from]); };
      case 16: return [=, &buffers] { fetch<<<GRID, 0, stream>>>(buffers[1 + to % 5], texture); };
      default: return [=, &buffers] { kernel<<<GRID, 0, stream>>>(buffers[to], buffers[from], count); };
    }
  };
  for (int phrases = 0; phrases < 25; phrases++) {
    std::vector<std::function<void()>> phrase(1 + random() % 4);
    for (auto &call : phrase) call = choose_call(ALL_CALLS);
    for (int rounds = 2 + random() % 24; rounds > 0; rounds--) {
      bool strays = random() % 3 == 0;
      if (strays) choose_call(random() % 4 ? HOST_CALLS : ALL_CALLS)();
      for (auto &call : phrase) call();
      if (strays && random() % 4)
        for (unsigned *buffer : buffers) show(buffer);
    }
    for (unsigned *buffer : buffers) show(buffer);
  }
}

int main(int argc, char **argv) {
  std::string scenario = argv[1];
  if (scenario == "random") return random_calls(atoi(argv[2])), 0;
  unsigned *in = device_buffer(), *out = device_buffer(false), *other = device_buffer(), *managed;
  cudaMallocManaged(&managed, BYTES);
  std::vector<unsigned> host(N, 7);
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  auto run = [](Kernel kernel, unsigned *to, unsigned *from) { kernel<<<GRID>>>(to, from, N); };
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(out, 0, BYTES, stream);
  accumulate<<<GRID, 0, stream>>>(out, in, N);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph);
  for (int round = 0; round < ROUNDS; round++) {
    if (scenario == "graph") cudaGraphLaunch(replay, stream);
    if (scenario == "beside-polling") {
      // The fill is the same each time, but a kernel that is still running has undone it.
      cudaMemsetAsync(other, 0, 4, stream), cudaStreamSynchronize(stream);
      raise_and_wait<<<1, 1>>>(other);
      cudaMemsetAsync(other, 0, 4, stream), cudaDeviceSynchronize();
    }
    if (scenario == "same" || scenario == "clock-after" || scenario == "stream-race") run(map, out, in);
    if (scenario == "flushed") cudaMemset(other, 0, BYTES), run(map, out, in);
    if (scenario == "uploaded") cudaMemcpy(in, host.data(), BYTES, cudaMemcpyHostToDevice), run(map, out, in);
    if (scenario == "cleared") cudaMemset(out, 0, BYTES), run(count_up, out, in);
    if (scenario == "alternating") run(round % 2 ? map : from_table, out, in);
    if (scenario == "in-place") run(saturate, other, in), cudaMemset(out, 0, BYTES);
    if (scenario == "managed") managed[9] = round / (ROUNDS / 2), run(map, out, managed), cudaDeviceSynchronize();
    if (scenario == "handed-on") run(map, out, in), run(accumulate, other, out);
    if (scenario == "growing") run(accumulate, other, in);
    if (scenario == "clock") run(clocked, out, in);
    if (scenario == "gridid") run(numbered, out, in);
    if (scenario == "printf") run(printing, out, in);
    if (scenario == "malloc") run(allocating, other, in);
    if (scenario == "exchange") run(exchanging, other, in);
    if (scenario == "race") run(racing, other, in);
  }
  if (scenario == "clock-after") run(clocked, out, in), run(numbered, other, in);
  if (scenario == "stream-race") {
    cudaDeviceSynchronize();
    cudaMemcpyAsync(other, out, BYTES, cudaMemcpyDeviceToDevice, stream);
    run(map, out, in);
  }
  for (unsigned *buffer : {out, other}) show(buffer);
  for (unsigned *buffer : {in, out, other, managed}) cudaFree(buffer);
}
