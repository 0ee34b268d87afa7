"""Tools that use what their caller's thread or process has."""

import atexit
import contextvars
import cProfile
import decimal
import fcntl
import io
import logging
import os
import pstats
import shelve
import signal
import sqlite3
import sys
import tempfile
import threading
import time
import traceback
import warnings
from contextlib import redirect_stdout
from pathlib import Path

from marking import block, pattern, tool


@pattern
def callers_sqlite_connection():
    database = sqlite3.connect("notes.db")
    database.execute("create table notes (text)")

    @tool
    def remember(text):
        with database:
            database.execute("insert into notes values (?)", [text])

    remember("one")
    remember("two")
    return database.execute("select * from notes").fetchall()


@pattern
def sqlite_connection_kept_between_calls():
    kept = []

    @tool
    def count():
        if not kept:
            kept.append(sqlite3.connect("kept.db"))
            kept[0].executescript("pragma journal_mode=wal; create table hits (n)")
        with kept[0] as database:
            database.execute("insert into hits values (1)")
        return database.execute("select count(*) from hits").fetchone()

    return count(), count(), kept[0].close()


@pattern
def sqlite_database_in_the_cache_folder():
    @tool
    def look_up():
        database = sqlite3.connect(Path.home() / ".cache/notes/notes.db")
        with database:
            database.execute("create table if not exists seen (n)")
            database.execute("insert into seen values (1)")
        return database.execute("select count(*) from seen").fetchone()

    return look_up()


@pattern
def shelf():
    @tool
    def keep(key):
        store[key] = key.upper()

    with shelve.open("shelf") as store:
        keep("a")
        return dict(store)


@pattern
def alarm_as_a_timeout():
    def expire(*_):
        raise TimeoutError

    @tool
    def slow():
        earlier = signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            time.sleep(30)
        except TimeoutError:
            return signal.signal(signal.SIGALRM, earlier) is expire

    return slow(), signal.getsignal(signal.SIGALRM)


@pattern
def callers_signal_handler():
    got = []

    def note(number, frame):
        got.append((number, frame.f_code.co_name))

    @tool
    def notify():
        signal.raise_signal(signal.SIGUSR1)
        return list(got), signal.getsignal(signal.SIGUSR1) is note

    signal.signal(signal.SIGUSR1, note)
    return notify()


@pattern
def ctrl_c_in_a_syscall():
    @tool
    def wait():
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            time.sleep(30)
        except KeyboardInterrupt:
            return "cleaned up"

    signal.signal(signal.SIGINT, signal.default_int_handler)
    return wait()


@pattern
def thread_local():
    local = threading.local()
    local.user = "ada"

    @tool
    def greet():
        local.greeted = True
        return local.user, threading.current_thread().name

    return greet(), local.greeted


@pattern
def thread_local_in_a_block():
    local = threading.local()
    local.user = "ada"
    with block():
        return local.user


@pattern
def reentrant_lock():
    lock = threading.RLock()
    with lock:
        return tool(lambda: lock.acquire(timeout=1))()


@pattern
def context_variables():
    request = contextvars.ContextVar("request")
    token = request.set("first")

    @tool
    def finish():
        seen = request.get()
        request.reset(token)
        decimal.getcontext().prec = 3
        return seen

    return finish(), request.get(None), decimal.Decimal(1) / 3


@pattern
def profiler():
    def measured():
        return 1

    with cProfile.Profile() as profile:
        tool(lambda: measured())()
    return "measured" in pstats.Stats(profile).get_stats_profile().func_profiles


@pattern
def exception_being_handled():
    try:
        raise KeyError("lost")
    except KeyError:
        return tool(lambda: traceback.format_exc().splitlines()[-1])()


@pattern
def captured_output_and_warnings():
    @tool
    def noisy():
        print("hello")
        warnings.warn("old", DeprecationWarning, stacklevel=1)

    with redirect_stdout(io.StringIO()) as out, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        noisy()
    return out.getvalue(), [str(each.message) for each in caught]


@pattern
def rotating_log():
    from logging.handlers import RotatingFileHandler

    handler = RotatingFileHandler("app.log", maxBytes=30, backupCount=2)
    logging.basicConfig(handlers=[handler], format="%(threadName)s %(message)s")
    for n in range(5):
        tool(lambda n: logging.warning("call %d", n))(n)
    return {path.name: path.read_text() for path in sorted(Path().glob("app.log*"))}


@pattern
def folder_environment_and_umask():
    @tool
    def settle():
        os.mkdir("inner")
        os.chdir("inner")
        os.environ["MODE"] = "settled"
        os.umask(0o077)

    settle()
    Path("made").touch()
    return Path.cwd().name, os.environ["MODE"], oct(os.stat("made").st_mode)


@pattern
def atomic_save_under_a_lock():
    @tool
    def save(text):
        with open("lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with tempfile.NamedTemporaryFile("w", delete=False) as draft:
                draft.write(text)
            os.replace(draft.name, "saved")

    save("first")
    save("second")
    return Path("saved").read_text()


@pattern
def cleaning_up_at_exit():
    @tool
    def prepare():
        folder = tempfile.TemporaryDirectory()
        atexit.register(lambda: (folder.cleanup(), print(os.path.exists(folder.name))))
        return os.path.exists(folder.name)

    return prepare()


@pattern
def exit_from_a_tool():
    try:
        tool(lambda: sys.exit(3))()
    except SystemExit as leaving:
        return leaving.code


@pattern
def under_a_tests_mocks():
    from unittest import mock

    no_network = mock.patch("socket.socket", side_effect=OSError("no network in tests"))
    with no_network, mock.patch.dict(os.environ, clear=True):
        return tool(lambda: dict(os.environ))()


@pattern
def called_by_a_signal_handler():
    got = []
    signal.signal(signal.SIGUSR1, lambda *_: got.append(tool(lambda: "handled")()))
    return tool(signal.raise_signal)(signal.SIGUSR1), got
