"""Creates, renames and deletes under a 500 Hz timer. Prints how often the timer fired."""

import os
import pathlib
import shutil
import signal
import socket
import time

ticks = []
signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
end = time.monotonic() + 3
while time.monotonic() < end:
    os.mkdir("d")
    pathlib.Path("d/a").write_text("x")
    os.rename("d/a", "d/b")
    pathlib.Path("d/b").chmod(0o600)
    shutil.copy2("d/b", "d/c")
    os.symlink("b", "d/l")
    os.mkfifo("d/f")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("d/s")
        server.listen()
        client.connect("d/s")
        client.sendmsg([b"x"])
        assert server.accept()[0].recv(1) == b"x"
    os.unlink("d/b")
    shutil.rmtree("d")
signal.setitimer(signal.ITIMER_REAL, 0)
print(len(ticks))
