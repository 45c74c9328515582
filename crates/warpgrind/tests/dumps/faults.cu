// `unpack` faults in one thread, with known arguments. The other kernels are only compiled.
//
// The recorded dump has the numbers of its lines, so keep them as they are, or record it again.
#include <cuda_runtime.h>

struct Shape {
    int rows, columns;
    double scale;
};

__device__ bool chosen() { return blockIdx.x == 2 && blockIdx.y == 1 && threadIdx.x == 5 && threadIdx.y == 3; }

namespace demo {
template <typename T>
__global__ void scatter(T *out, long long stride, int count, float factor, bool flag, short small, Shape shape) {
    if (chosen() && flag)
        out[stride] = count * factor + small + shape.rows * shape.scale;
}
}

__device__ __forceinline__ int load_word(const char *bytes, int offset) {
    return *reinterpret_cast<const int *>(bytes + offset);
}

__global__ void unpack(int *out, const char *bytes, int offset, double weight) {
    if (chosen())
        *out = load_word(bytes, offset) * weight;
}

__device__ __noinline__ void put(volatile int *cell, int value) {
    *cell = value;
    __threadfence();
}

extern "C" __global__ void everywhere(int *out, int value) {
    put(out + threadIdx.x, value);
    __syncthreads();
}

template __global__ void demo::scatter(float *, long long, int, float, bool, short, Shape);

int main() {
    int *memory;
    cudaMalloc(&memory, 1024);
    unpack<<<dim3(3, 2), dim3(16, 4), 128>>>(memory, (char *)memory, 13, 2.5);
    cudaDeviceSynchronize();
}
