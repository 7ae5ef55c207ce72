"""Takes a CPU in bursts, so that the other processes are held up at odd moments. It ends when its input does."""

import random
import select
import sys
import time

if __name__ == "__main__":
    rng = random.Random(sys.argv[1])
    while not select.select([sys.stdin], [], [], rng.expovariate(1 / 0.06))[0]:
        until = time.monotonic() + rng.expovariate(1 / 0.02)
        while time.monotonic() < until:
            bytearray(1 << 20)
