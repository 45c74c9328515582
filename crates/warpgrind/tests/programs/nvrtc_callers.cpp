// Built four ways: as a stand-in for NVRTC that prints what it is given, as two libraries that call it, and as a program.
#include <cstdio>

extern "C" int nvrtcCreateProgram(void **, const char *, const char *, int, const char **, const char **);
extern "C" int nvrtcCompileProgram(void *, int, const char **);

#if defined(COMPILER)
int nvrtcCreateProgram(void **, const char *, const char *name, int, const char **, const char **) {
  return printf("%s", name) < 0;
}

int nvrtcCompileProgram(void *, int count, const char **options) {
  for (int i = 0; i < count; i++) printf(" %s", options[i]);
  return puts("") < 0;
}
#elif defined(CALLER)
int CALLER() {
  void *program = nullptr;
  const char *option = "-arch=sm_90";
  return nvrtcCreateProgram(&program, "", "kernel.cu", 0, nullptr, nullptr) || nvrtcCompileProgram(program, 1, &option);
}
#else
int closed(), own();
int main() { return closed() || own(); }
#endif
