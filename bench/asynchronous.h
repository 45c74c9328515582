// Kernels for asynchronous work. OpenCL does the same sums with plain copies and one queue. See docs/speed.md.

// Each block filters 16 chunks of 1024 floats, which a pipeline of three stages brings into shared memory.
KERNEL pipeline(ARGS) {
  SHARED float4 stages[3][256];
  int t = THREAD_X, first = BLOCK_X * 16;
  for (int chunk = -2; chunk < 16; chunk++) {
    if (chunk >= 0) {
      WAIT_FOR_COPIES(1);
      BARRIER();
    }
    if (chunk + 2 < 16) COPY_ASYNC(&stages[(chunk + 2) % 3][t], (IN_GLOBAL const float4 *)a + (first + chunk + 2) * 256 + t);
    COMMIT_COPIES();
    if (chunk < 0) continue;
    IN_SHARED const float *tile = (IN_SHARED const float *)stages[chunk % 3];
    for (int i = t; i < 1024; i += 256)
      out[(first + chunk) * 1024 + i] = tile[(i + 1023) % 1024] + 2 * tile[i] + tile[(i + 1) % 1024];
  }
}

// Even passes work on the upper half of an image and odd ones on the lower, so two streams can share the buffers.
KERNEL streams(ARGS) {
  int x = BLOCK_X * 16 + THREAD_X, y = pass % 2 * (n / 2) + BLOCK_Y * 16 + THREAD_Y;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  int i = y * n + x;
  out[i] = (pass < 2 ? b[i] : out[i]) + 0.25f * (a[i - n] + a[i - 1] + a[i + 1] + a[i + n]);
}
