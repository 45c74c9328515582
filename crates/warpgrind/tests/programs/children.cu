// Starts itself again in the ways that the C library offers, and takes away what a process might report through.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <spawn.h>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

__global__ void fill(int *out) {
  out[threadIdx.x] = 1;
}

static void launch(int threads) {
  int *out;
  cudaMalloc(&out, 32 * sizeof *out);
  fill<<<1, threads>>>(out);
  cudaDeviceSynchronize();
  cudaFree(out);
}

static char *arguments[] = {(char *)"./children", (char *)"overrun", nullptr}, *nothing[] = {nullptr};

static void exec_child(int) {
  execve(arguments[0], arguments, nothing);
}

static void start_child(const std::string &way) {
  pid_t child;
  clearenv();
  if (way == "system") system("./children overrun");
  if (way == "popen") pclose(popen("./children overrun", "w"));
  if (way == "posix_spawn") posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, nothing);
  if (way == "many_variables") {
    std::vector<char *> variables(20000, (char *)"NAME=value");
    variables.push_back(nullptr);
    posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments, variables.data());
  }
  if (way == "vfork" && vfork() == 0) execv("./missing", arguments), exec_child(0), _exit(1);
  if (way == "execl") execl(arguments[0], arguments[0], arguments[1], nullptr);
  if (way == "fexecve") fexecve(open(arguments[0], O_RDONLY), arguments, nothing);
  if (way == "handler") signal(SIGUSR1, exec_child), raise(SIGUSR1);
  wait(nullptr);
}

static void use_up_descriptors() {
  rlimit few = {64, 64};
  setrlimit(RLIMIT_NOFILE, &few);
  while (dup(1) >= 0) continue;
}

static void lose(const std::string &what) {
  if (what == "descriptors") use_up_descriptors();
  // Only root can become another user. Any other gives up its right to the folder instead.
  if (what == "user" && setuid(65534) != 0) system("chmod 0 \"$TMPDIR\"/*/*");
  if (what == "folder") system("rm -r \"$TMPDIR\"/*");
}

static void end(const std::string &way) {
  if (way == "_exit") _exit(0);
  if (way == "quick_exit") quick_exit(0);
  if (way == "exec") execlp("true", "true", nullptr);
  if (way == "failed_exec") execl("./missing", "missing", nullptr), raise(SIGKILL);
  if (way == "after_child" && vfork() == 0) _exit(0);
  if (way == "kill" || way == "after_child") raise(SIGKILL);
  if (way == "abort") abort();
  if (way == "never") puts("ready"), fclose(stdout), fclose(stderr), sleep(60);
}

int main(int, char **argv) {
  std::string scenario = argv[1];
  if (scenario == "overrun") launch(33);
  if (scenario == "start") start_child(argv[2]);
  if (scenario == "lose_first") lose(argv[2]), launch(33);
  if (scenario == "lose_later") launch(32), lose(argv[2]), launch(33);
  if (scenario == "end") launch(32), end(argv[2]);
  puts("ok");
}
