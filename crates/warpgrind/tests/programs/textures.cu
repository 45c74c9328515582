// Reads and writes arrays and plain memory through objects. With an argument, the array is freed too early.
#include <cstdio>

__global__ void fill(cudaSurfaceObject_t surface) {
  surf2Dwrite(float(10 * threadIdx.y + threadIdx.x), surface, threadIdx.x * sizeof(float), threadIdx.y);
}

__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t rows, cudaTextureObject_t bytes, float *out) {
  out[0] = tex2D<float>(image, 2.0f, 1.5f);   // halfway between 11 and 12
  out[1] = tex2D<float>(image, -3.0f, 9.0f);  // clamped to the last row's start
  out[2] = tex2D<unsigned char>(rows, 1, 2);
  out[3] = tex1Dfetch<float>(bytes, 255);
}

static cudaTextureObject_t texture_of(cudaResourceDesc resource, cudaTextureFilterMode filter, cudaTextureReadMode read) {
  cudaTextureDesc sampling = {{cudaAddressModeClamp, cudaAddressModeClamp}, filter, read};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
  return texture;
}

int main(int argc, char **) {
  unsigned char host[256], *memory;
  float *out;
  for (int i = 0; i < 256; i++) host[i] = i;
  cudaMalloc(&memory, 256), cudaMemcpy(memory, host, 256, cudaMemcpyHostToDevice), cudaMallocManaged(&out, 16);

  cudaResourceDesc array = {cudaResourceTypeArray}, pitched = {cudaResourceTypePitch2D}, linear = {cudaResourceTypeLinear};
  auto floats = cudaCreateChannelDesc<float>(), octets = cudaCreateChannelDesc<unsigned char>();
  cudaMallocArray(&array.res.array.array, &floats, 4, 3, cudaArraySurfaceLoadStore);
  pitched.res.pitch2D = {memory, octets, 8, 4, 64}, linear.res.linear = {memory, octets, 256};
  cudaSurfaceObject_t surface;
  cudaCreateSurfaceObject(&surface, &array), fill<<<1, dim3(4, 3)>>>(surface);
  auto image = texture_of(array, cudaFilterModeLinear, cudaReadModeElementType);
  auto rows = texture_of(pitched, cudaFilterModePoint, cudaReadModeElementType);
  auto bytes = texture_of(linear, cudaFilterModePoint, cudaReadModeNormalizedFloat);

  if (argc > 1) cudaFreeArray(array.res.array.array);
  sample<<<1, 1>>>(image, rows, bytes, out), cudaDeviceSynchronize();
  puts(out[0] == 11.5f && out[1] == 20 && out[2] == 129 && out[3] == 1 ? "ok" : "wrong");
  cudaDestroyTextureObject(image), cudaDestroySurfaceObject(surface);
  cudaFreeArray(array.res.array.array), cudaFree(memory), cudaFree(out);
}
