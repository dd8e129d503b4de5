"""Ids for new jobs."""

import os
import time
from collections.abc import Iterator


def new_ids() -> Iterator[str]:
    """Version 7 UUIDs in ascending order: brokers run jobs of equal rank in the order of their ids.

    After the milliseconds come 12 bits of their fraction, a 14-bit counter and 48 random bits.
    """
    tick = time.time_ns() * 4096 // 1_000_000
    while True:
        clock = f"{tick:015x}"
        start = f"{clock[:8]}-{clock[8:12]}-7{clock[12:]}"
        for block in range(0x8000, 0xC000, 64):
            noise = os.urandom(6 * 64).hex()
            for number in range(64):
                yield f"{start}-{block + number:x}-{noise[number * 12 : number * 12 + 12]}"
        tick += 1
