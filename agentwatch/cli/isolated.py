"""The script that sudo and `run` start under `python -I`, which ignores the user's packages."""

import importlib.util
import os
import sys


def main() -> None:
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    found = importlib.util.find_spec("agentwatch")
    if not found or os.path.dirname(os.path.realpath(found.origin or "")) != package:
        # As after `pip install --user`. This copy and the libraries beside it come first.
        sites = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(sites[0] if sites else len(sys.path), os.path.dirname(package))

    if sys.argv[1:] == ["--proxy"]:
        from agentwatch.daemon.network.egress.proxy import process

        process.main()
    if sys.argv[1:] == ["--rego"]:
        from agentwatch.policy.rego.engine import process as engine

        engine.main()
        return
    if len(sys.argv) == 4 and sys.argv[1] == "--spool":
        import json

        from agentwatch.core.layout import Layout
        from agentwatch.sandbox.supervisor import spooler_link

        spooler_link.serve_attached(Layout(sys.argv[2]), json.loads(sys.argv[3]))
    if len(sys.argv) == 3 and sys.argv[1] == "--supervise":
        from agentwatch.cli.running import supervising

        supervising.resume(int(sys.argv[2]))

    from agentwatch.cli import main as cli

    if len(sys.argv) > 2 and sys.argv[1] == "--caller":
        from agentwatch.cli.support import sudo

        sudo.resume(sys.argv[2])
        del sys.argv[1:3]
    cli.main()


if __name__ == "__main__":
    main()
