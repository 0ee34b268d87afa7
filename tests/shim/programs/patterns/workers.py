"""Tools that hand work to threads and processes."""

import atexit
import ctypes
import functools
import multiprocessing
import os
import pty
import queue
import signal
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import shared_memory
from multiprocessing.pool import ThreadPool
from pathlib import Path

from marking import pattern, tool

local = threading.local()


def connect():
    local.database = sqlite3.connect(":memory:")


def square(n):
    return local.database.execute("select ? * ?", [n, n]).fetchone()[0]


@pattern
def thread_pool_with_an_initializer():
    with ThreadPoolExecutor(2, initializer=connect) as pool:
        squares = tool(lambda n: list(pool.map(square, range(n))))
        return squares(3), squares(4), pool.submit(square, 5).result()


@pattern
def older_thread_pool():
    @tool
    def squares():
        with ThreadPool(2, connect) as pool:
            return pool.map(square, range(3)), list(pool.imap(square, iter([4])))

    return squares()


@pattern
def tools_on_a_thread_pool():
    with ThreadPoolExecutor(4, initializer=connect) as pool:
        return list(pool.map(tool(square), range(20)))


@pattern
def thread_that_outlives_its_call():
    jobs, done = queue.Queue(), queue.Queue()

    def serve():
        while name := jobs.get():
            done.put(Path(name).write_text("saved"))

    tool(lambda: threading.Thread(target=serve).start())()
    tool(lambda: jobs.put("later"))()
    return done.get(), jobs.put(None)


@pattern
def server_started_by_one_call_and_used_by_another():
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    @tool
    def serve():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Quiet)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port

    Path("page").write_text("served")
    return tool(lambda url: urllib.request.urlopen(url).read())(f"http://127.0.0.1:{serve()}/page")


def squares_by(method):
    @tool
    def squares(n):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method), connect) as pool:
            return list(pool.map(square, range(n)))

    return squares(2), squares(3)


@pattern
def process_pool_by_fork():
    return squares_by("fork")


@pattern
def process_pool_by_spawn():
    return squares_by("spawn")


@pattern
def process_pool_by_forkserver():
    return squares_by("forkserver")


@pattern
def process_pool_made_at_first_use():
    pool = functools.cache(lambda: multiprocessing.Pool(1, connect))
    squares = tool(lambda n: pool().map(square, range(n)))
    return squares(2), squares(3), pool().close(), pool().join()


@pattern
def joblib_workers():
    from joblib import Parallel, delayed

    powers = tool(lambda n: Parallel(2)(delayed(pow)(2, each) for each in range(n)))
    return powers(2), powers(3)


@tool
def cube(n):
    return n**3


@pattern
def tools_on_a_process_pool():
    with ProcessPoolExecutor(1) as pool:
        return list(pool.map(cube, range(4)))


def fill(name, seen):
    memory = shared_memory.SharedMemory(name)
    memory.buf[0] = seen["value"] = 7
    memory.close()


@pattern
def manager_and_shared_memory():
    @tool
    def share():
        memory = shared_memory.SharedMemory(create=True, size=1)
        with multiprocessing.Manager() as manager:
            child = multiprocessing.Process(target=fill, args=(memory.name, seen := manager.dict()))
            child.start()
            child.join()
            return memory.buf[0], dict(seen), memory.close(), memory.unlink()

    return share()


@pattern
def shell_commands():
    @tool
    def run(command):
        with os.popen(command) as output:
            return output.read(), os.system(f"{command} >/dev/null; exit 3")

    return run("seq 3 | sort -r"), run(f"{sys.executable} -c 'print(6 * 7)'")


@pattern
def git_with_the_users_settings():
    @tool
    def commit():
        script = "git init -q; touch a; git add a; git commit -qm first; git log --format='%an %s'"
        return subprocess.check_output(script, shell=True)

    return commit()


@pattern
def command_with_a_timeout():
    @tool
    def run():
        child = subprocess.Popen(["sh", "-c", "sleep 30 & wait"], start_new_session=True)
        try:
            child.wait(0.05)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGTERM)
        return child.wait()

    return run()


@pattern
def shell_kept_between_calls():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    shell = functools.cache(lambda: subprocess.Popen("sh", **pipes))

    @tool
    def run(command):
        print(command, file=shell().stdin)
        return shell().stdout.readline()

    return run("echo kept > file; echo ok"), run("cat file"), shell().communicate()


@pattern
def child_that_dies_with_its_parent():
    """The kernel takes the end of the parent *thread* for the parent's death."""

    @tool
    def run():
        with_parent = functools.partial(ctypes.CDLL(None).prctl, 1, signal.SIGKILL)
        return subprocess.call(["sleep", "0.02"], preexec_fn=with_parent)

    return run()


@pattern
def terminal():
    @tool
    def run():
        pid, master = pty.fork()
        if not pid:
            os.execvp("sh", ["sh", "-c", "test -t 0 && printf terminal > /dev/tty"])
        return os.read(master, 99), os.waitpid(pid, 0)[1]

    return run()


@pattern
def stopping_and_inspecting_an_earlier_calls_child():
    child = tool(lambda: subprocess.Popen(["sleep", "30"]))()

    @tool
    def stop(pid):
        name = subprocess.check_output(["ps", "-o", "comm=", "-p", str(pid)])
        return name, subprocess.call(["kill", str(pid)])

    return stop(child.pid), child.wait()


@pattern
def ctrl_c_during_os_system():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    status = tool(lambda: os.system("kill -INT $PPID $$"))()
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        return status


@pattern
def children_that_are_not_waited_for():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    return tool(lambda: (os.system("true"), subprocess.call("true")))()


@pattern
def command_at_exit():
    atexit.register(tool(lambda: subprocess.call(["echo", "bye"])))
