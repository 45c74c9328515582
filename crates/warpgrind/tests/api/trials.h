// Runs numbered trials in a child process, so that one which ends its process costs only its own answer.
#include <cstdio>
#include <functional>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

// The calling process must not have used CUDA. `lost` gets "refused" if warpgrind stopped a trial, or else "crashed".
inline void run_trials(int first, int end, void (*prepare)(), const std::function<void(int)> &trial,
                       const std::function<void(int, const char *)> &lost) {
  int &next = *(int *)mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (next = first; next < end;) {
    fflush(stdout);
    if (fork() == 0) {
      prepare();
      for (; next < end; next++) alarm(20), trial(next), fflush(stdout);
      _exit(0);
    }
    int status;
    wait(&status);
    if (next < end) lost(next++, WIFEXITED(status) && WEXITSTATUS(status) == 87 ? "refused" : "crashed");
  }
}
