"""Waits in stacks of many shapes, and prints each as Python itself sees it, innermost first."""

import asyncio
import ctypes
import functools
import gc
import os
import sys
import threading
import time
import types


def qualified(code):
    if hasattr(code, "co_qualname"):
        return code.co_qualname
    owners = [it for it in gc.get_referrers(code) if isinstance(it, types.FunctionType)]
    return owners[0].__qualname__ if owners else code.co_name


def tell():
    frame, places = sys._getframe(1), []
    while frame:
        file = os.path.basename(frame.f_code.co_filename)
        places.append(f"{qualified(frame.f_code)} {file}:{frame.f_lineno}")
        frame = frame.f_back
    os.write(1, (";".join(places) + "\n").encode())
    return 0.002


def pause():
    time.sleep(tell())


class Account:
    def __init__(self):
        """
def decoy():
        """
        pause()

    class Ledger:
        @staticmethod
        @functools.lru_cache(
            maxsize=0,
        )
        def settle():
            def inner():
                return [pause() for _ in range(1)]

            inner()


def numbers():
    yield pause()


def delegating():
    yield from numbers()


async def fetch():
    await asyncio.sleep(0)
    pause()


async def serve():
    await fetch()


def größe():
    计算()


def 计算():
    𐐨()


def 𐐨():
    (lambda: pause())()


def compare(left, right):
    pause()
    return 0


def through_c():
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, callback)


def short_lived():
    for number in range(100):
        names = {"pause": pause}
        source = "\n" * (number % 2) + f"def made_{number:03}():\n    pause()\n"
        exec(compile(source, f"made_{number % 3}.py", "exec"), names)
        names.pop(f"made_{number:03}")()


def long_function():
    body = "    x = len(str(x)) + 1\n" * 3000
    names = {"pause": pause}
    exec(compile(f"def long(x):\n{body}    pause()\n", "long.py", "exec"), names)
    names["long"](1)
    time.sleep(0.3)


def in_thread():
    pause()
    time.sleep(0.3)


def in_child():
    pause()
    os._exit(0)


def main():
    time.sleep(0.3)
    # Enough times for the interpreter to specialise the calls.
    for _ in range(12):
        Account()
    Account.Ledger.settle()
    list(delegating())
    asyncio.run(serve())
    größe()
    through_c()
    long_function()
    worker = threading.Thread(target=in_thread, name="prüfer of all the ledgers")
    worker.start()
    worker.join()
    os.waitpid(os.fork() or in_child(), 0)
    short_lived()


main()
