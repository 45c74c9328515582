// The times of copies and fills, and what calls cost the host. These are the figures of hardware/src/transfers.rs.
//
//   nvcc -O3 -arch=sm_90 transfers.cu && ./a.out
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void nothing() {}

__global__ void hold_stream(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

template <class Measure> double median(Measure measure) {
  std::vector<double> values(7);
  for (double &value : values) value = measure();
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// Microseconds for each of `count` calls.
template <class Call> double on_host(int count, Call call) {
  return median([&] {
    cudaDeviceSynchronize();
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; i++) call();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / count;
  });
}

cudaEvent_t start, stop;

// A call that does not wait is queued behind a kernel, so that the host's own time is left out.
template <class Call> double on_device(int count, Call call) {
  return median([&] {
    hold_stream<<<1, 1>>>(400000 + 40000LL * count);
    cudaEventRecord(start);
    for (int i = 0; i < count; i++) call();
    cudaEventRecord(stop);
    cudaEventSynchronize(stop);
    float milliseconds;
    cudaEventElapsedTime(&milliseconds, start, stop);
    return milliseconds * 1000.0 / count;
  });
}

int main() {
  const size_t most = 256 << 20;
  std::vector<char> pageable(most, 1);
  char *pinned, *device, *other;
  cudaMallocHost(&pinned, most);
  cudaMalloc(&device, most);
  cudaMalloc(&other, most);
  cudaEventCreate(&start);
  cudaEventCreate(&stop);

  puts("work\tbytes\tmicroseconds on the device\tin the call\tin the call and a wait");
  for (size_t bytes = 16; bytes <= most; bytes *= 4) {
    auto row = [&](const char *name, auto call) {
      int count = bytes > 4 << 20 ? 1 : 10;
      printf("%s\t%zu\t%.2f\t%.2f\t%.2f\n", name, bytes, on_device(count, call), on_host(count, call),
             on_host(count, [&] { call(), cudaStreamSynchronize(0); }));
    };
    auto copy = [&](const char *name, void *to, void *from) {
      row(name, [&] { cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault); });
    };
    copy("pageable to device", device, pageable.data());
    copy("device to pageable", pageable.data(), device);
    copy("pinned to device", device, pinned);
    copy("device to pinned", pinned, device);
    copy("on device", other, device);
    row("fill", [&] { cudaMemsetAsync(device, 1, bytes); });
  }

  puts("call\tmicroseconds on the host");
  auto row = [](const char *name, auto call) { printf("%s\t%.2f\n", name, on_host(50, call)); };
  row("launch", [] { nothing<<<1, 1>>>(); });
  row("launch and wait", [] { nothing<<<1, 1>>>(), cudaDeviceSynchronize(); });
  row("wait for an idle device", [] { cudaDeviceSynchronize(); });
  row("record an event", [] { cudaEventRecord(start); });
  for (size_t bytes = 1 << 10; bytes <= most; bytes *= 8) {
    void *memory;
    auto allocate = [&] { cudaMalloc(&memory, bytes), cudaFree(memory); };
    printf("allocate and free %zu bytes\t%.2f\n", bytes, on_host(2, allocate));
    printf("the same, pinned\t%.2f\n", on_host(1, [&] { cudaMallocHost(&memory, bytes), cudaFreeHost(memory); }));
  }
  printf("an empty kernel on the device\t%.2f\n", on_device(20, [] { nothing<<<1, 1>>>(); }));

  cudaError_t status = cudaDeviceSynchronize();
  if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(status));
  return status != cudaSuccess;
}
