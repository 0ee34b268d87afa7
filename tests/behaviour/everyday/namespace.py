"""Makes the mounts of a workstation, says so, and keeps them until its input ends.

Usage: unshare --mount python namespace.py FOLDER KEPT...
"""

import os
import subprocess
import sys

folder, *kept = sys.argv[1:]
COVERED = ("/home", "/root", "/var/tmp", "/tmp")


def bind(descriptor, place):
    source = f"/proc/{os.getpid()}/fd/{descriptor}"
    subprocess.run(["mount", "--no-canonicalize", "--bind", source, place], check=True)


os.umask(0o022)
# Copies of these would keep the pins of other tests alive.
subprocess.run(["umount", "--all", "--lazy", "--types", "bpf"], check=False)
# A mount on /etc/passwd alone would go whenever the machine's is replaced.
layers = f"lowerdir={folder}/etc:/etc"
subprocess.run(["mount", "--types", "overlay", "--options", layers, "etc", "/etc"], check=True)
covers = {place: os.open(folder + place, os.O_PATH) for place in COVERED}
hidden = [path for path in sorted(kept) if path.startswith(tuple(f"{top}/" for top in COVERED))]
shown = {path: os.open(path, os.O_PATH) for path in hidden}
for place, descriptor in covers.items():
    bind(descriptor, place)
for place, descriptor in shown.items():
    if not os.path.exists(place):
        os.makedirs(place)
        bind(descriptor, place)
print("ready", flush=True)
sys.stdin.read()
