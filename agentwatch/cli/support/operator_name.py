"""Who is acting, and why, for the record."""

import os
import pwd
from contextlib import suppress

import click

from agentwatch.cli.support import sudo
from agentwatch.records.operator import LONGEST_WHY


def who() -> str:
    """The person behind sudo, if there is one."""
    uid = sudo.caller().credentials.uid
    with suppress(KeyError):
        return (uid == 0 and os.environ.get("SUDO_USER")) or pwd.getpwuid(uid).pw_name
    return str(uid)


def checked_why(context: object, parameter: object, text: str | None) -> str | None:
    if text and len(text) > LONGEST_WHY:
        raise click.BadParameter(f"it has {len(text):,} characters; the limit is {LONGEST_WHY:,}")
    return (text or "").strip() or None


why_option = click.option(
    "--why", metavar="TEXT", callback=checked_why, help="The reason, for the record."
)
