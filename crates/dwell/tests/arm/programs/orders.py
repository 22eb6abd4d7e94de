"""Computes and sleeps under a callback from C, in two threads. With an argument it then hangs."""

import _thread
import sys
import time


def rank(order: int) -> int:
    time.sleep(0.02)
    return sum(range(30000)) - order


def serve() -> None:
    sorted(range(20), key=rank)
    done.release()


def hang() -> None:
    print("hangs", flush=True)
    time.sleep(1000)


if len(sys.argv) > 1:
    hang()
done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(serve, ())
sorted(range(20), key=rank)
done.acquire()
