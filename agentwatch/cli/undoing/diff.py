"""`agentwatch diff`."""

import os
import shlex
import sys

import click

from agentwatch.cli.undoing.choosing import choice_options, earlier_run, history_of, resolved
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert
from agentwatch.records import quoting
from agentwatch.undo.choice import Choice
from agentwatch.undo.git_folders import way_from_top
from agentwatch.undo.patches.files import file_patches

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@choice_options
@click.pass_obj
def diff(
    layout: Layout, run: str | None, call: str | None, since: str | None, paths: tuple[str, ...]
) -> None:
    """Show a run's changes as a patch, which `git apply` takes in the run's folder.

    Changes in .git and outside that folder are shown as comments.
    """
    for_a_person, has_patch = sys.stdout.isatty(), False
    with history_of(layout, run, call, since) as history:
        choice = Choice(call, since, resolved(paths, history))
        for patch in file_patches(history, choice, binary=not for_a_person):
            if patch.remark:
                path = quoting.path(patch.path, history.run.exact().cwd)
                click.echo(f"agentwatch: {path} is left out: {patch.remark}", err=True)
            elif for_a_person:
                _show(patch.text)
            elif patch.applies:
                sys.stdout.buffer.write(patch.text)
            else:
                lines = patch.text.removesuffix(b"\n").split(b"\n")
                sys.stdout.buffer.writelines(b"# %s\n" % line for line in lines)
            has_patch |= patch.applies and not patch.remark
        if not history.steps and not (run or call or since) and (hint := earlier_run(history)):
            click.echo(f"agentwatch: no changes found in {history.id}{hint}", err=True)
        if has_patch and not for_a_person and (way := way_from_top(history.run.exact().cwd)):
            # Without it git skips every file there, and says nothing.
            command = "git apply " + inert(shlex.quote(f"--directory={way}"))
            click.echo(f"agentwatch: the run began inside a repository; use `{command}`", err=True)
    sys.stdout.flush()


def _show(text: bytes) -> None:
    colour = not os.environ.get("NO_COLOR")
    for line in text.decode("utf-8", "surrogateescape").removesuffix("\n").split("\n"):
        shown = "\t".join(map(inert, line.split("\t")))
        click.secho(shown, fg=_COLOURS.get(line[:1]), bold=line[:1] == "d", color=colour)
