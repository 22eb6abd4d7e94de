"""Threads that contend for the GIL or for a lock, or that wait until the input ends."""

import sys
import threading
import time

ledger = threading.Lock()


def crunch():
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        sum(range(100))


def audit_books():
    time.sleep(0.6)


def hold_ledger(held):
    with ledger:
        held.set()
        audit_books()


def update_ledger():
    with ledger:
        pass


def gil():
    workers = [threading.Thread(target=crunch) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)


def lock():
    held = threading.Event()
    threading.Thread(target=hold_ledger, args=(held,), name="auditor").start()
    held.wait()
    update_ledger()


def stuck():
    with ledger:
        clerk = threading.Thread(target=update_ledger, name="clerk")
        # From 3.11 this gives it a dictionary of its own.
        vars(clerk)
        clerk.start()
        time.sleep(0.1)
        print("waiting", flush=True)
        sorted([0], key=lambda _: time.sleep(60))


globals()[sys.argv[1]]()
