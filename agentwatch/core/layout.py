"""Where one installation keeps its files, and what a run sees of them."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
# The script that starts this very agentwatch under `python -I`.
ISOLATED = PACKAGE + "/cli/isolated.py"
DEFAULT_STATE_DIR = "/var/lib/agentwatch"

# A tmpfs in each run's own mount namespace. Constant, so that runs can share a compiled policy.
RUN_ROOT = "/run/agentwatch"
RUN_SOCKET = RUN_ROOT + "/socket/calls.sock"
RUN_PYTHON = RUN_ROOT + "/python"
RUN_STAND_INS = RUN_PYTHON + "/stand-ins"  # there, every run may read them and none may write
RUN_TRUST = RUN_PYTHON + "/trust"  # lists of roots with the run's certificate authority
RUN_COMMAND = RUN_PYTHON + "/bin/agentwatch"  # for an attached run, which may have no other
RUN_AGENTS = RUN_ROOT + "/agents"  # the wiring of a coding agent
RUN_LINK = RUN_AGENTS + "/link"
RUN_TMP = RUN_ROOT + "/tmp"
# In the machine's own mounts, for the attached runs that have no others.
SOCKETS_BY_CGROUP = RUN_ROOT + "/attached"


def socket_of_cgroup(name: str) -> str:
    import hashlib

    return f"{SOCKETS_BY_CGROUP}/{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}/calls.sock"


class Layout:
    """The paths of one installation."""

    def __init__(self, state_dir: "str | os.PathLike[str] | None" = None) -> None:
        chosen = state_dir or os.environ.get("AGENTWATCH_STATE_DIR") or DEFAULT_STATE_DIR
        self.root = os.path.realpath(chosen)
        self.store = self.root + "/events.db"
        self.keys = self.root + "/keys"
        self.journal = self.root + "/journal"
        self.live = self.root + "/live"
        self.undo = self.root + "/undo"
        self.code = self.root + "/code"
        self.pins = self.root + "/bpf"
        self.lock = self.root + "/daemon.lock"
        self.log = self.root + "/daemon.log"
        self.operator_socket = self.root + "/operator.sock"
        # Runs get the folder rather than the socket, which each new daemon makes afresh.
        self.socket_dir = self.root + "/socket"
        self.run_socket = self.socket_dir + "/calls.sock"

    def spool(self, run_id: str) -> str:
        return f"{self.live}/{run_id}.spool"

    def unmasked(self, run_id: str) -> str:
        return f"{self.live}/{run_id}.calls"

    def warden_socket(self, run_id: str) -> str:
        return f"{self.live}/{run_id}.warden"

    def proxy_socket(self, run_id: str) -> str:
        return f"{self.live}/{run_id}.proxy"

    def keeper_socket(self, run_id: str) -> str:
        return f"{self.live}/{run_id}.keeper"
