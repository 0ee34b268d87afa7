"""Everyday jobs succeed under the default policy, with no breach."""

import functools
import http.server
import os
import sys
import threading
import zipfile

import pytest

pytestmark = pytest.mark.kernel

CONCURRENCY = """
import asyncio, concurrent.futures as futures, multiprocessing as mp, subprocess
from multiprocessing import shared_memory

async def child():
    process = await asyncio.create_subprocess_exec("echo", "async", stdout=subprocess.PIPE)
    return (await process.communicate())[0].decode().strip()

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with mp.get_context(method).Pool(2) as pool:
            print(method, sum(pool.map(abs, range(-5, 0))))
    with mp.Manager() as manager:
        print("manager", manager.list([15])[0])
    for executor in (futures.ProcessPoolExecutor, futures.ThreadPoolExecutor):
        with executor(2) as pool:
            print("pool", sum(pool.map(abs, range(-5, 0))))
    memory = shared_memory.SharedMemory(create=True, size=8)
    memory.close()
    memory.unlink()
    print(asyncio.run(child()))
"""


@pytest.fixture
def succeed(run, aw, tmp_path):
    """Runs a shell script with a home of its own and none of the machine's pip settings."""
    home = tmp_path / "home"
    home.mkdir()

    def succeed(script):
        env = {"PATH": os.defpath, "HOME": str(home), "PIP_CONFIG_FILE": os.devnull}
        result = run("--", "sh", "-ec", script, env=env | {"PYTHON": sys.executable})
        assert result.returncode == 0, result.stderr
        assert (aw.breaches(), aw.alerts()) == ([], [])
        return result.stdout

    return succeed


def test_version_control(succeed):
    output = succeed("""
        export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.test
        git init -q one; cd one
        echo 1 >file; git add .; git commit -qm first
        git checkout -qb topic; git mv file moved; git commit -qm second
        git gc -q; cd ..; git clone -q one two; git -C two log --format=%s
    """)
    assert output == "second\nfirst\n"


def test_a_c_build(succeed, work):
    (work / "hello.c").write_text('#include <stdio.h>\nint main(void) { puts("built"); }\n')
    assert succeed("make -s CC=gcc hello; ./hello") == "built\n"


def test_a_package_install_from_a_local_index(succeed, tmp_path):
    project = tmp_path / "index/tiny"
    project.mkdir(parents=True)
    with zipfile.ZipFile(project / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0"
        )
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            output = succeed(f"""
                $PYTHON -m venv env
                env/bin/pip -q install --disable-pip-version-check \
                    -i http://localhost:{server.server_port} tiny
                env/bin/python -m tiny
            """)
        finally:
            server.shutdown()
    assert output == "installed\n"


def test_pythons_concurrency_modules(succeed, work):
    (work / "agent.py").write_text(CONCURRENCY)
    expected = "fork 15\nspawn 15\nforkserver 15\nmanager 15\npool 15\npool 15\nasync\n"
    assert succeed("$PYTHON agent.py") == expected


def test_shell_plumbing_and_a_pseudo_terminal(succeed):
    output = succeed("""
        mkfifo pipe; echo fifo >pipe & cat pipe
        bash -c 'cat <(echo substituted) - <<<here >/dev/stdout'
        mkdir a; echo packed >a/f; t=$(mktemp); tar czf $t a; rm -r a; tar xzf $t; rm $t; cat a/f
        $PYTHON -c 'import os; print(os.isatty(os.openpty()[1]))'
    """)
    assert output.split() == ["fifo", "substituted", "here", "packed", "True"]
