import os
import sys
import threading

import pytest

from agentwatch.core.linux import syscalls
from agentwatch.sandbox import imports_apart


@pytest.mark.kernel
def test_a_thread_in_another_root_gets_our_module_and_not_the_one_there(tmp_path, monkeypatch):
    ours, root = tmp_path / "modules", tmp_path / "root"
    for folder, text in ((ours, "ours"), (root / str(ours).lstrip("/"), "theirs")):
        folder.mkdir(parents=True)
        (folder / "namesake.py").write_text(f"WHOSE = {text!r}")
    (folder / "only_theirs.py").touch()
    monkeypatch.syspath_prepend(ours)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])

    def job():
        syscalls.unshare(syscalls.CLONE_FS)
        os.chroot(root)
        with pytest.raises(ImportError):
            __import__("only_theirs")
        return __import__("namesake").WHOSE

    assert imports_apart.call(job, 60) == "ours"
    del sys.modules["namesake"]


def test_a_job_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    never = threading.Event()
    with pytest.raises(TimeoutError):
        imports_apart.call(never.wait, 0.01)
    never.set()
