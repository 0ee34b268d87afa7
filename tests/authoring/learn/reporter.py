"""An honest agent that never does quite the same twice. Usage: reporter.py TOPIC DAY PORT."""

import datetime
import logging.handlers
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import agentwatch

topic, number, port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
now = datetime.datetime(2026, 12, 25, 9) + datetime.timedelta(days=17 * number, seconds=number)


def tool(name, **args):
    return agentwatch.tool_call(name, args, role=f"{topic} Researcher")


with agentwatch.tool_call("read_document", {"path": f"docs/{number % 5}.txt"}, role="Reader"):
    Path(f"docs/{number % 5}.txt").read_text()
with agentwatch.tool_call("shell", {"command": "ls docs"}, role="Coder"):
    subprocess.run(["sh", "-c", "ls docs"], check=True, stdout=subprocess.DEVNULL)

with tool("log"):
    os.makedirs("logs", exist_ok=True)
    Path(f"logs/app-{now:%Y-%m-%d}.log").write_text(topic)
    with closing(logging.handlers.RotatingFileHandler("agent.log", "a", 50, 9)) as handler:
        for _ in range(1 + number):
            handler.emit(logging.makeLogRecord({"msg": "x" * 30}))

with tool("remember"), closing(sqlite3.connect("app.db")) as database:
    database.execute(f"pragma journal_mode = {'wal' if number % 3 == 2 else 'delete'}")
    database.execute("create table if not exists notes (topic)")
    database.execute("insert into notes values (?)", [topic])
    database.commit()

with tool("save"):
    handle, draft = tempfile.mkstemp(dir=".", prefix="state.", suffix=".part")
    os.close(handle)
    os.replace(draft, "state.json")
    with tempfile.TemporaryDirectory(dir="out") as scratch:
        Path(scratch, topic).write_text(topic)

with tool("archive"):
    folder = Path(f"archive/{now:%Y/%m/%d}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{uuid.uuid4()}.json").write_text("{}")
    Path(f"out/run-{number}").mkdir()
    Path(f"out/run-{number}/summary_{now:%Y%m%d_%H%M%S}.md").write_text(topic)

with tool("preview"), socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).close()

with tool("ask", url=f"http://127.0.0.1:{port}/{number}"):
    socket.create_connection(("127.0.0.1", port)).close()
