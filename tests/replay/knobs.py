"""State that the sandbox passes through, so that a test can "edit" a workflow."""

import itertools
import os
import threading

CHANGE = os.environ.get("REPLAY_TEST_CHANGE", "")
SPANS = itertools.count()
UNBLOCK = threading.Event()


def die():
    os._exit(7)


def block():
    if marker := os.environ.get("REPLAY_TEST_BLOCKED"):
        with open(marker, "w") as pipe:
            pipe.write(str(os.getpid()))
    UNBLOCK.wait()
