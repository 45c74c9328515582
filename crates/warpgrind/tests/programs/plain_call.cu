// Calls a kernel through a pointer, with no grid and no block.
__global__ void kernel(int) {}

template <class Function> void run(Function function) { function(1); }

int main() { run(kernel); }
