"""The product of bench/products.cu, in floats by numpy. Usage: numpy_product.py NAME N REPEATS"""

import sys
import time

import numpy as np


def main() -> None:
    name, n, repeats = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    hashes = np.arange(2 * n * n, dtype=np.uint32) * np.uint32(2654435761)
    a, b = ((hashes >> 28).astype(np.float32) - 8).reshape(2, n, n)
    out = np.empty_like(a)

    def mean_of(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            np.matmul(a, b.T, out=out)
        return (time.perf_counter() - start) / count

    first, later = mean_of(1), mean_of(repeats)
    print(f"{name} n={n} first={first:.6g} seconds={later:.6g} checksum={out.sum(dtype=np.float64):.6g}")


if __name__ == "__main__":
    main()
