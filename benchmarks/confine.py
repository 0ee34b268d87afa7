"""confine.py SANDBOX LIMITS COMMAND...: starts a command in Sandlock or nono.

Their Python packages have no command of their own. With a number in place of COMMAND, it prints the
microseconds for each of that many starts of /bin/true.
"""

import json
import os
import sys
import time


def sandlock(limits):
    from sandlock import Sandbox

    def run(command):
        return Sandbox(
            fs_readable=["/"],
            fs_writable=limits["write"],
            fs_denied=limits["forbid"],
            net_allow=["*:*"],
            net_allow_bind=["*"],
        ).run_interactive(command)

    return run, lambda command: sys.exit(run(command))


def nono(limits):
    import nono_py

    granted = nono_py.CapabilitySet()
    for mode, paths in (
        (nono_py.AccessMode.READ, limits["read"]),
        (nono_py.AccessMode.READ_WRITE, limits["write"]),
    ):
        for path in paths:
            (granted.allow_path if os.path.isdir(path) else granted.allow_file)(path, mode)

    def become(command):
        nono_py.apply(granted)
        os.execvp(command[0], command)

    return lambda command: nono_py.sandboxed_exec(granted, command).exit_code, become


if __name__ == "__main__":
    name, file, *command = sys.argv[1:]
    with open(file) as text:
        run, become = globals()[name](json.load(text))
    if not command[0].isdigit():
        become(command)
    began = time.perf_counter()
    for _ in range(int(command[0])):
        assert run(["/bin/true"]) == 0
    print((time.perf_counter() - began) * 1e6 / int(command[0]))
