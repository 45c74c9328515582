// Times work with events, and prints `name microseconds`. The argument `gaps` runs work for the timeline instead.
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

constexpr int N = 1 << 22;
constexpr size_t BYTES = N * sizeof(float);

// It stores nothing, so that what the cache holds makes no difference.
__global__ void wide(float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float x = i * 1e-7f;
  for (int k = 0; k < 200; k++) x = x * x + 0.1f;
  if (x == 2) out[i] = x;
}

__global__ void narrow(float *out) {
  float x = threadIdx.x;
  for (int k = 0; k < 50000; k++) x = x * 0.5f + 1;
  out[threadIdx.x] = x;
}

void rest(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

// The legacy stream has both events, so they enclose the work of all blocking streams.
template <class Work> void timed(const char *name, Work work) {
  cudaEvent_t start, stop;
  cudaEventCreate(&start), cudaEventCreate(&stop);
  cudaEventRecord(start);
  work();
  cudaEventRecord(stop);
  cudaEventSynchronize(stop);
  float milliseconds = -1;
  cudaEventElapsedTime(&milliseconds, start, stop);
  printf("%s %.3f\n", name, milliseconds * 1000);
  cudaEventDestroy(start), cudaEventDestroy(stop);
}

int main(int argc, char **) {
  float *in, *out, *other, *pinned;
  for (float **array : {&in, &out, &other}) cudaMalloc(array, BYTES), cudaMemset(*array, 0, BYTES);
  cudaMallocHost(&pinned, 2 * BYTES);
  memset(pinned, 0, 2 * BYTES);
  std::vector<float> pageable(N);
  cudaStream_t a, b, apart;
  cudaStreamCreate(&a), cudaStreamCreate(&b), cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
  cudaEvent_t done;
  cudaEventCreate(&done);
  auto launch = [&](float *to, cudaStream_t stream) { wide<<<N / 256, 256, 0, stream>>>(to); };
  auto copy = [&](float *to, float *from, cudaStream_t stream) {
    cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDefault, stream);
  };

  if (argc > 1) {
    launch(out, a);
    cudaDeviceSynchronize();
    rest(200);
    copy(pinned, out, b);
    cudaDeviceSynchronize();
    return 0;
  }

  timed("launch", [&] { launch(out, a); });
  timed("launch_with_rests", [&] { rest(5), launch(out, a), rest(5); });
  timed("ten_launches", [&] { for (int i = 0; i < 10; i++) launch(out, a); });
  timed("two_streams", [&] { launch(out, a), launch(other, b); });
  timed("narrow", [&] { narrow<<<1, 32, 0, a>>>(out); });
  timed("narrow_on_two_streams", [&] { narrow<<<1, 32, 0, a>>>(out), narrow<<<1, 32, 0, b>>>(other); });
  timed("fill", [&] { cudaMemset(out, 1, BYTES); });
  timed("on_device", [&] { copy(out, in, a); });
  timed("pageable", [&] { cudaMemcpy(other, pageable.data(), BYTES, cudaMemcpyHostToDevice); });
  timed("upload", [&] { copy(other, pinned, a); });
  timed("download", [&] { copy(pinned + N, out, a); });
  timed("two_uploads", [&] { copy(other, pinned, a), copy(out, pinned, b); });
  timed("both_ways", [&] { copy(other, pinned, a), copy(pinned + N, out, b); });
  timed("upload_beside_launch", [&] { copy(other, pinned, a), launch(out, b); });
  timed("upload_then_event", [&] {
    copy(other, pinned, apart), cudaEventRecord(done, apart), cudaStreamWaitEvent(b, done), launch(out, b);
  });
  timed("upload_then_host", [&] { copy(other, pinned, apart), cudaStreamSynchronize(apart), launch(out, b); });
  timed("upload_apart", [&] { copy(other, pinned, apart); });
  cudaDeviceSynchronize();

  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
  copy(other, pinned, a), launch(out, a), cudaLaunchHostFunc(a, [](void *) { rest(5); }, nullptr);
  cudaStreamEndCapture(a, &graph);
  cudaGraphInstantiate(&exec, graph);
  timed("graph", [&] { cudaGraphLaunch(exec, b); });
  return cudaDeviceSynchronize();
}
