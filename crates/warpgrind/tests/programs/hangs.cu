// Loops that never end, in several styles, and long ones that do. Usage: hangs SCENARIO [ROUNDS]
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <semaphore.h>
#include <thread>
#include <unistd.h>

// The state that decides the exit repeats.

__global__ void empty_loop(int *data) {
  while (data[0] == 0) asm volatile("");
}

// Open addressing in a table that is full.
__global__ void probe(const int *table, int *out) {
  unsigned slot = threadIdx.x, tries = 0;
  while (table[slot] == 0) slot = (slot * 5 + 1) % 256, tries++;
  out[threadIdx.x] = tries;
}

// Node 0 is its own parent.
__global__ void climbs(const int *parents, int *out) {
  int depth = 0;
  for (int node = threadIdx.x; parents[node] >= 0; node = parents[node]) depth++;
  atomicAdd(out, depth);
}

__global__ void bisect(int *out, int wanted) {
  int low = 0, high = 1000, steps = 0;
  while (low < high) {
    int middle = (low + high) / 2;
    if (middle * 3 < wanted) low = middle; else high = middle;
    out[threadIdx.x] = ++steps;
  }
}

// Newton's method jumps between 0 and 1 on this cubic.
__global__ void newton(int *out, float x) {
  int steps = 0;
  for (float y; fabsf(y = x * x * x - 2 * x + 2) > 1e-6f; steps++) x -= y / (3 * x * x - 2);
  out[threadIdx.x] = steps;
}

__global__ void never_converges(int *out) {
  __shared__ int values[512], changed;
  int sweeps = 0;
  values[threadIdx.x] = threadIdx.x & 1;
  do {
    __syncthreads();
    if (threadIdx.x == 0) changed = 0;
    int other = values[threadIdx.x ^ 1];
    __syncthreads();
    if (other != values[threadIdx.x]) values[threadIdx.x] = other, atomicOr(&changed, 1);
    __syncthreads();
    sweeps++;
  } while (changed);
  out[threadIdx.x] = sweeps;
}

__global__ void never_agrees(int *out) {
  int value = threadIdx.x, rounds = 0;
  while (__any_sync(~0u, value != 0)) value = __shfl_xor_sync(~0u, value, 1), rounds++;
  out[threadIdx.x] = rounds;
}

// The counter never meets its test.

__global__ void steps_over_the_end(int *out, unsigned end) {
  unsigned sum = 0;
  for (unsigned i = 0, last = threadIdx.x == 5 ? end : 8; i != last; i += 2) sum = sum * 3 + i;
  out[threadIdx.x] = sum;
}

__global__ void bound_is_the_largest(int *out, unsigned last) {
  unsigned sum = 0;
  for (unsigned i = 0; i <= last; i++) sum = sum * 3 + i;
  out[threadIdx.x] = sum;
}

__global__ void misses_one(int *out, double step) {
  double area = 0;
  for (double t = 0; t != 1; t += step) area += sin(t) * step;
  out[threadIdx.x] = area;
}

// Threads wait for each other.

__global__ void keeps_the_lock(int *lock) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
}

__global__ void counts_its_tries(volatile int *flag, int *out) {
  int tries = 0;
  while (*flag == 0) __nanosleep(++tries % 64);
  out[blockIdx.x * blockDim.x + threadIdx.x] = tries;
}

__global__ void counts_in_public(volatile int *flag, int *tries) {
  while (*flag == 0) atomicAdd(tries, 1);
}

__global__ void waits_for_too_many(int *out) {
  if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;");
  __syncthreads();
  out[threadIdx.x] = 1;
}

// No proof: some later round might write the flag.
__global__ void chatters(volatile int *data) {
  for (unsigned i = 0; data[0] == 0; i++) atomicAdd((int *)data + 1 + i * i % 100, 1);
}

// These end, after a time that `rounds` sets. Each looks endless to a careless proof.

__host__ __device__ unsigned mix(unsigned state) { return (state ^ state >> 7) * 2654435761u + 1; }

__global__ void searches(int *out, unsigned wanted) {
  unsigned state = 1;
  while (state != wanted) state = mix(state);
  *out = 1;
}

__global__ void wraps_to_its_end(int *out, unsigned start, unsigned end) {
  unsigned sum = 0;
  for (unsigned i = start; i != end; i += 3) sum = mix(sum + i);
  out[0] = 1, out[1] = sum;
}

__global__ void steps_in_time(int *out, double end) {
  double x = 1;
  for (double t = 0; t < end; t += 0.25) x = -x;
  *out = x * x;
}

__device__ __noinline__ void bump(int *count) { ++*count; }

__global__ void counts_in_memory(int *data, int *out, int rounds) {
  __shared__ int in_shared;
  int in_local = 0;
  while (*(volatile int *)data < rounds) atomicAdd(data, 1);
  for (in_shared = 0; *(volatile int *)&in_shared < rounds;) bump(&in_shared);
  while (in_local < rounds) bump(&in_local);
  *out = 1;
}

__global__ void counts_in_another_warp(int *out, int rounds) {
  __shared__ int done;
  int count = 0;
  do {
    __syncthreads();
    if (threadIdx.x == 300) done = ++count == rounds;
    __syncthreads();
  } while (!done);
  if (threadIdx.x == 0) *out = 1;
}

__global__ void counts_in_another_lane(int *out, int rounds) {
  __shared__ int done;
  if (threadIdx.x == 0) done = 0;
  __syncwarp();
  for (int count = 0;; __syncwarp()) {
    if (threadIdx.x == 0 && ++count == rounds) *out = done = 1;
    __syncwarp();
    if (done) break;
  }
}

__device__ void meet() { asm volatile("barrier.sync 1, 64;" ::: "memory"); }

// The store that ends the first warp's loop comes after the second warp's.
__global__ void is_told_after_the_loop(int *flag, int *out, int rounds) {
  if (threadIdx.x < 32) {
    for (int seen = 0; !seen; meet()) meet(), seen = *flag;
    return;
  }
  for (int i = 0; i < rounds; i++) meet(), meet();
  if (threadIdx.x == 32) *flag = *out = 1;
  meet(), meet();
}

__global__ void gives_up(volatile int *flag, int *out, int rounds) {
  for (int tries = 0; *flag == 0 && tries < rounds; tries++) {}
  *out = 1;
}

// The first block asks for help only after many tries, and the second waits for that.
__global__ void asks_late(volatile int *asked, volatile int *answered, int *out, int rounds) {
  if (blockIdx.x == 1) {
    while (*asked == 0) {}
    *answered = 1;
    return;
  }
  for (int tries = 0; *answered == 0; tries++)
    if (tries == rounds) *asked = 1;
  *out = 1;
}

__global__ void sleeps(int *out) {
  for (long long start = clock64(); clock64() - start < 4000000000;) {}
  *out = 1;
}

__global__ void awaits(volatile int *flag, int *out) {
  while (*flag == 0) {}
  *out = 1;
}

// It never returns, and the program never waits for it.
__global__ void serves(volatile int *request) {
  for (;;)
    if (*request > 0) *request = -*request;
}

static int *pinned;
static sem_t woken;

static void raise_flag(int = 0) { *(volatile int *)pinned = 1; }

int main(int argc, char **argv) {
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  int *data, *flag, *out, result = 0, rounds = argc > 2 ? atoi(argv[2]) : 1000000;
  for (int **zeros : {&data, &flag, &out}) cudaMalloc(zeros, 4096), cudaMemset(*zeros, 0, 4096);
  cudaMallocHost(&pinned, 4), *pinned = 0, cudaDeviceSynchronize();
  if (is("empty")) empty_loop<<<1, 1>>>(data);
  if (is("probe")) probe<<<2, 256>>>(data, out);
  if (is("climb")) climbs<<<100, 32>>>(data, out);
  if (is("bisect")) bisect<<<1, 32>>>(out, 100);
  if (is("newton")) newton<<<1, 64>>>(out, 0);
  if (is("barriers")) never_converges<<<1, 512>>>(out);
  if (is("votes")) never_agrees<<<1, 32>>>(out);
  if (is("overstep")) steps_over_the_end<<<1, 32>>>(out, 7);
  if (is("largest")) bound_is_the_largest<<<1, 1>>>(out, ~0u);
  if (is("inexact")) misses_one<<<1, 1>>>(out, 0.1);
  if (is("lock")) keeps_the_lock<<<4, 64>>>(data);
  if (is("tries")) counts_its_tries<<<8, 128>>>(flag, out);
  if (is("public")) counts_in_public<<<4, 32>>>(flag, data);
  if (is("count")) waits_for_too_many<<<1, 96>>>(out);
  if (is("chatter")) chatters<<<2, 128>>>(data);
  if (is("search")) {
    unsigned wanted = 1;
    for (int i = 0; i < rounds; i++) wanted = mix(wanted);
    searches<<<1, 1>>>(out, wanted);
  }
  if (is("wrap")) wraps_to_its_end<<<1, 1>>>(out, 1 - 3u * rounds, 1);
  if (is("time")) steps_in_time<<<1, 1>>>(out, rounds / 4);
  if (is("memory")) counts_in_memory<<<1, 1>>>(data, out, rounds / 4);
  if (is("warps")) counts_in_another_warp<<<1, 512>>>(out, rounds / 16);
  if (is("lanes")) counts_in_another_lane<<<1, 32>>>(out, rounds / 16);
  if (is("roles")) is_told_after_the_loop<<<1, 64>>>(flag, out, rounds / 32);
  if (is("bounded")) gives_up<<<1, 1>>>(flag, out, rounds / 4);
  if (is("late")) asks_late<<<2, 1>>>(data, flag, out, rounds / 4);
  if (is("clock")) sleeps<<<1, 1>>>(out);
  if (is("sleeper") || is("alarm") || is("idle_threads")) awaits<<<1, 1>>>(pinned, out);
  if (is("sleeper")) std::thread([] { std::this_thread::sleep_for(std::chrono::seconds(6)), raise_flag(); }).detach();
  if (is("alarm")) signal(SIGALRM, raise_flag), alarm(3);
  cudaStream_t side;
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  if (is("server")) {
    serves<<<1, 1, 0, side>>>(pinned);
    for (int request = 1; request < 4; request++)
      for (usleep(300000), *(volatile int *)pinned = request; *(volatile int *)pinned != -request;) usleep(1000);
    return puts("ok") < 0;
  }
  if (is("woken")) {
    sem_init(&woken, 0, 0), signal(SIGALRM, [](int) { sem_post(&woken); }), alarm(3), awaits<<<1, 1>>>(flag, out);
    std::thread waiter([] { cudaDeviceSynchronize(); });
    while (sem_wait(&woken)) {}
    cudaMemsetAsync(flag, 1, 4, side), waiter.join();
  }
  if (is("callback")) {
    cudaLaunchHostFunc(side, [](void *) { std::thread([] { sleep(3), raise_flag(); }).detach(); }, nullptr);
    cudaStreamSynchronize(side), awaits<<<1, 1>>>(pinned, out);
  }
  if (is("awaited_server")) serves<<<1, 1>>>(pinned);
  if (is("idle_threads")) {
    // A pool's worker waits for a job, and the main thread for the one that waits for the device.
    std::thread([] {
      std::mutex mutex;
      std::unique_lock<std::mutex> lock(mutex);
      std::condition_variable().wait(lock, [] { return false; });
    }).detach();
    std::thread([] { cudaDeviceSynchronize(); }).join();
  }
  cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(data), cudaFree(flag), cudaFree(out), cudaFreeHost(pinned);
  puts(result == 1 ? "ok" : "wrong");
  return result != 1;
}
