"""State that the sandbox passes through, so that a test can "edit" a workflow."""

import itertools
import os
import threading
import time

CHANGE = os.environ.get("REPLAY_TEST_CHANGE", "")
IMPORTS = []
SPANS = itertools.count()
STALLS = []
UNBLOCK = threading.Event()

if noise := os.environ.get("REPLAY_TEST_NOISE"):
    print(noise, flush=True)


def die():
    os._exit(7)


def starve():
    """Stands for a machine that gives the code no CPU."""
    if STALLS:
        threading.Event().wait(STALLS.pop())


def creep():
    """As code does on a starved machine."""
    for _ in range(150):
        threading.Event().wait(0.02)


def compute_while_starved(seconds):
    """Uses this much CPU time, with a quarter of a core."""
    for _ in range(round(seconds / 0.01)):
        until = time.thread_time() + 0.01
        while time.thread_time() < until:
            pass
        threading.Event().wait(0.03)


def block():
    os.write(2, b"%d\n" % os.getpid())
    UNBLOCK.wait()
