"""Launches until an alarm's handler raises, many times over. An exception that is lost would leave it launching."""

import signal

import cupy as cp


class Alarm(Exception):
    pass


def ring(*_):
    raise Alarm


kernel = cp.RawKernel('extern "C" __global__ void touch(float *x) { *x = 0; }', "touch")
arrays = (cp.zeros(1, cp.float32),)
kernel((1,), (1,), arrays)
signal.signal(signal.SIGALRM, ring)
caught = 0
for trial in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001 + trial * 1e-5)
        for _ in range(100_000):
            kernel((1,), (1,), arrays)
        break
    except Alarm:
        caught += 1
print("ok" if caught == 200 else f"lost after {caught}")
