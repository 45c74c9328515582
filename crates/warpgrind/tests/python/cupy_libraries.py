"""Correct. What CuPy hands to cuBLAS and cuFFT gives NumPy's results."""

import cupy as cp
import numpy as np

random = np.random.default_rng(1)
for kind in (np.float32, np.complex128):
    a, b = (random.standard_normal(shape).astype(kind) for shape in [(3, 6, 10), (3, 10, 4)])
    x, y = cp.asarray(a), cp.asarray(b)
    cp.testing.assert_allclose(x @ y, a @ b, atol=1e-4)
    cp.testing.assert_allclose(x[0].dot(y[1]), a[0].dot(b[1]), atol=1e-4)
    cp.testing.assert_allclose(cp.fft.fftn(x), np.fft.fftn(a), atol=1e-4)
    cp.testing.assert_allclose(cp.fft.irfft(cp.fft.rfft(x.real)), a.real, atol=1e-4)
print("ok")
