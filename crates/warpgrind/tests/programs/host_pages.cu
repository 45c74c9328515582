// What the host does beside pending work on pinned and managed memory. Usage: host_pages SCENARIO
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>

// Neither half ends on a page.
const size_t HALF = 10000;
static char *pinned, *device;
static int *managed;

__global__ void set(int *out, int stride) { out[threadIdx.x * stride] = 7; }

static void download(size_t start, size_t bytes) { cudaMemcpyAsync(pinned + start, device, bytes, cudaMemcpyDefault); }
static void upload(size_t start, size_t bytes) { cudaMemcpyAsync(device, pinned + start, bytes, cudaMemcpyDefault); }

static void block_signals() {
  sigset_t all;
  sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

static bool save(const char *bytes) {
  FILE *file = tmpfile();
  std::ofstream("/proc/self/fd/" + std::to_string(fileno(file))).write(bytes, HALF);
  return lseek(fileno(file), 0, SEEK_END) == HALF;
}

// These are correct.

static bool stream_write() { return download(0, HALF), save(pinned + HALF); }

static bool vectored_io() {
  int file = fileno(tmpfile());
  iovec parts[] = {{pinned + HALF, 1}, {pinned + HALF + 1, HALF - 1}};
  download(0, HALF);
  return pwritev(file, parts, 2, 0) == HALF && readv(file, parts, 2) == HALF;
}

static bool message() {
  int ends[2];
  iovec part = {pinned + HALF, 1000};
  msghdr header = {nullptr, 0, &part, 1};
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends), download(0, HALF);
  return sendmsg(ends[0], &header, 0) == 1000 && recvmsg(ends[1], &header, 0) == 1000;
}

// The buffer reaches into the copy's bytes, but the data does not.
static bool short_read() {
  int ends[2];
  download(HALF, HALF);
  return pipe(ends) == 0 && write(ends[1], "abc", 3) == 3 && read(ends[0], pinned, 2 * HALF) == 3;
}

// No wrapper sees this, as with io_uring or RDMA.
static bool raw_system_call() {
  int file = fileno(tmpfile());
  upload(0, HALF);
  return syscall(SYS_write, file, pinned, 2 * HALF) == 2 * HALF && syscall(SYS_pread64, file, pinned + HALF, HALF, 0) == HALF;
}

static bool blocked_worker() {
  set<<<1, 1>>>(managed, 1), download(0, HALF);
  std::thread([] { block_signals(), managed[1] = pinned[HALF]++; }).join();
  return managed[1] == 1;
}

static bool blocked_submitter() { return block_signals(), upload(0, HALF), memset(pinned + HALF, 3, HALF); }

static bool interleaved() {
  set<<<1, 1024>>>(managed, 2);
  for (int i = 0; i < 1024; i++) managed[2 * i + 1] += i;
  cudaDeviceSynchronize();
  return managed[2046] == 7 && managed[2047] == 1023;
}

// `strlen` reads whole vectors, and so the word after the text.
static bool text_beside_result() {
  strcpy((char *)managed, "abc"), set<<<1, 1>>>(managed + 1, 1);
  size_t (*volatile length)(const char *) = strlen;
  return length((char *)managed) == 3;
}

// The bytes change while the first copy is pending, but not by the host's hand.
static bool round_trip() {
  upload(0, 100), cudaMemsetAsync(device, 9, 100), download(0, 100), upload(0, 100), set<<<1, 8>>>((int *)pinned, 1);
  cudaDeviceSynchronize();
  return pinned[0] == 7 && pinned[99] == 9;
}

// A handler may come while its thread is inside a CUDA call.
static bool write_in_handler() {
  static int file = fileno(tmpfile());
  static volatile sig_atomic_t written;
  itimerval often = {{0, 1000}, {0, 1000}}, never = {};
  signal(SIGALRM, [](int) { written += write(file, managed, 1); }), setitimer(ITIMER_REAL, &often, nullptr);
  while (written < 200) download(0, HALF), cudaDeviceSynchronize();
  return setitimer(ITIMER_REAL, &never, nullptr) == 0;
}

static bool ignored_trap() { return signal(SIGTRAP, SIG_IGN), raise(SIGTRAP) == 0; }

static bool waited_at_once() { return set<<<1, 8>>>(managed, 1), cudaDeviceSynchronize(), managed[0] == 7; }

static void launch_and_wait() { set<<<1, 256>>>(managed, 1), cudaDeviceSynchronize(); }

static bool small_thread() {
  pthread_attr_t small;
  pthread_t thread;
  pthread_attr_init(&small), pthread_attr_setstacksize(&small, 32 << 10);
  pthread_create(&thread, &small, [](void *) -> void * { return launch_and_wait(), nullptr; }, nullptr);
  return pthread_join(thread, nullptr) == 0 && managed[255] == 7;
}

static bool coroutine() {
  static char stack[32 << 10];
  static ucontext_t outer, inner;
  getcontext(&inner), inner.uc_stack = {stack, 0, sizeof stack}, inner.uc_link = &outer;
  makecontext(&inner, launch_and_wait, 0), swapcontext(&outer, &inner);
  return managed[255] == 7;
}

// These race.

static bool read_whole() { return download(0, HALF), pinned[5000] == 2; }
static bool read_last_page() { return download(HALF, HALF), pinned[2 * HALF - 9] == 2; }
static bool two_halves() { return download(0, HALF), download(HALF, HALF), pinned[HALF + 9] == 2; }
static bool stream_write_of_pending() { return download(0, HALF), save(pinned); }
static bool write_part() { return upload(100, 200), pinned[150] = 5; }
static bool write_blocked() { return block_signals(), upload(0, HALF), pinned[5000] = 5; }
static bool read_first_of_part() { return set<<<1, 8>>>(managed, 1), managed[0] == 7; }
static bool read_middle_of_part() { return set<<<1, 8>>>(managed, 1), managed[4] == 7; }

static bool read_in_blocked_worker() {
  download(0, HALF);
  std::thread([] { block_signals(), managed[0] = pinned[0]; }).join();
  return true;
}

static bool overrun_in_small_thread() { return cudaMallocManaged(&managed, 1020), small_thread(); }

int main(int, char **argv) {
  cudaMallocHost(&pinned, 2 * HALF);
  cudaMalloc(&device, HALF);
  cudaMallocManaged(&managed, 8192);
  memset(pinned, 1, 2 * HALF), memset(managed, 0, 8192), cudaMemset(device, 2, HALF);
  bool ok = false;
#define SCENARIO(name) if (!strcmp(argv[1], #name)) ok = name();
  SCENARIO(stream_write) SCENARIO(vectored_io) SCENARIO(message) SCENARIO(short_read) SCENARIO(raw_system_call)
  SCENARIO(blocked_worker) SCENARIO(blocked_submitter) SCENARIO(interleaved) SCENARIO(text_beside_result)
  SCENARIO(write_in_handler) SCENARIO(ignored_trap)
  SCENARIO(round_trip) SCENARIO(waited_at_once) SCENARIO(small_thread) SCENARIO(coroutine)
  SCENARIO(read_whole) SCENARIO(read_last_page) SCENARIO(two_halves) SCENARIO(stream_write_of_pending)
  SCENARIO(write_part) SCENARIO(write_blocked) SCENARIO(read_first_of_part) SCENARIO(read_middle_of_part)
  SCENARIO(read_in_blocked_worker) SCENARIO(overrun_in_small_thread)
  cudaFreeHost(pinned), cudaFree(device), cudaFree(managed);
  puts(ok && cudaGetLastError() == cudaSuccess ? "ok" : "wrong");
}
