"""Runs the patterns that are named, each in a process and a folder of its own.

A pattern is a function of one of these modules. Its folder gets what it printed and returned.
"""

import importlib
import os
import signal
import sys
import time

PATIENCE = 60


def be_pattern(name, pattern):
    os.chdir(name)
    os.dup2(os.open("stdout", os.O_WRONLY | os.O_CREAT), 1)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
    print(repr(pattern()))
    sys.exit()


def status_of(pid):
    deadline = time.monotonic() + PATIENCE
    while not (found := os.waitpid(pid, os.WNOHANG))[0]:
        time.sleep(0.005)
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(found[1])


if __name__ == "__main__":
    for name in sys.argv[1:]:
        module, function = name.split(".")
        pattern = getattr(importlib.import_module(module), function)
        os.mkdir(name)
        print(name, status_of(os.fork() or be_pattern(name, pattern)), flush=True)
