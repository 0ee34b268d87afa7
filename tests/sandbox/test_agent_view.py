import contextlib
import os
import threading
import time

import pytest

from agentwatch.sandbox import agent_view

pytestmark = pytest.mark.kernel
NOBODY = 65534


def seen_by(uid):
    return contextlib.closing(agent_view.AgentView(os.getpid(), uid, uid, []))


def test_a_link_is_followed_only_with_the_agents_rights(tmp_path):
    (tmp_path / "link").symlink_to("/etc")
    tmp_path.chmod(0o700)
    with seen_by(0) as owner, seen_by(NOBODY) as other:
        assert owner.resolve(f"{tmp_path}/link/x/../y") == "/etc/y"
        assert owner.resolve(f"{tmp_path}/link", follow=False) == f"{tmp_path}/link"
        assert other.resolve(f"{tmp_path}/link/y") == f"{tmp_path}/link/y"


def test_a_link_made_after_the_event_and_a_loop_are_errors(tmp_path):
    (tmp_path / "link").symlink_to("/etc")
    (tmp_path / "loop").symlink_to("loop")
    with seen_by(0) as owner:
        with pytest.raises(OSError, match="changed since"):
            owner.resolve(f"{tmp_path}/link", before=time.time_ns() - 60 * 10**9)
        with pytest.raises(OSError, match="symbolic links"):
            owner.resolve(f"{tmp_path}/loop")


def test_a_file_system_that_hangs_gives_errors_until_it_answers(monkeypatch):
    answers = threading.Event()
    with seen_by(0) as owner:
        with monkeypatch.context() as patch:
            patch.setattr(agent_view, "_TIME_LIMIT", 0.01)
            patch.setattr(agent_view, "_link", lambda *_: answers.wait() and None)
            for _ in range(2):
                with pytest.raises(TimeoutError):
                    owner.resolve("/a")
        answers.set()
        while owner._stuck.empty():
            time.sleep(0.01)
        assert owner.resolve("/no/../such") == "/such"
