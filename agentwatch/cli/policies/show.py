"""`agentwatch policy show`."""

import json
import os
import re
import sys

import click

from agentwatch.cli.policies.policy_files import loaded
from agentwatch.cli.support.store_access import bundle_option, reading
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import PACKAGE, Layout
from agentwatch.core.text import inert
from agentwatch.store.query.bundled import BundleLayout

_PLACE = re.compile(r"(.+):([1-9][0-9]{0,8})")


@click.command()
@click.argument("name", metavar="[NAME_OR_FILE[:LINE]]", required=False)
@click.option("--run", metavar="RUN", help="From the policy that was stored with this run.")
@bundle_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def show(layout: Layout, name: str | None, run: str | None, as_json: bool) -> None:
    """Print a policy with all that it extends. `policy_sha256` is the hash of this text.

    With a line, as a breach cites it (builtin:credentials:6), print the rule that stands there.
    """
    if run is not None or isinstance(layout, BundleLayout):
        _show_stored(layout, run or "last", name, as_json)
    elif name is None:
        raise click.UsageError("name a policy, or give --run")
    elif (place := _PLACE.fullmatch(name)) and not os.path.exists(name):
        _show_line(place[1], int(place[2]), as_json)
    else:
        document = loaded(name)
        _print(json.dumps(document.data) + "\n" if as_json else document.text)


def _show_stored(layout: Layout, run_name: str, place: str | None, as_json: bool) -> None:
    from agentwatch.policy.language import yaml_reader
    from agentwatch.ui import cited_rules

    with reading(layout) as reader:
        run = reader.find_run(run_name)
        if place is None:
            text = reader.policy_text(run.policy_sha256)
            if text is None:
                raise AgentwatchError(f"the policy of run {run.id} is not in the store")
            if as_json:
                text = json.dumps(yaml_reader.parse(text, run.id))
            _print("".join(inert(line) + "\n" for line in text.splitlines()))
            return
        found = cited_rules.of_run(reader, run, place)
    if not found:
        raise AgentwatchError(
            f"the policy of run {run.id} has no rule at {place}; give a place as a breach cites it"
        )
    for rule in found:
        reloaded = f"  (policy {inert(rule.policy_sha256[:12])})" if run.reloads else ""
        _print(json.dumps(rule._asdict()) + "\n" if as_json else f"{rule}{reloaded}\n")


def _show_line(name: str, number: int, as_json: bool) -> None:
    """The line of the source, under the keys that it stands beneath."""
    from agentwatch.policy.language import load, yaml_reader

    short = name.lower().removeprefix(load.BUILTIN)
    is_builtin = short in load.builtins() and not os.path.isfile(name)
    if name.lower().startswith(load.BUILTIN) and not is_builtin:
        loaded(name)  # to say which there are
    path = f"{PACKAGE}/policy/builtin/{short}.yaml" if is_builtin else name
    source = yaml_reader.read(path, name).rstrip("\n").split("\n")
    if number > len(source):
        raise AgentwatchError(f"{name} has only {len(source)} lines; for a run's, add --run")
    for each in _with_context(source, number):
        text = source[each - 1].rstrip()
        line = f"{'>' if each == number else ' '} {each:>4}  {inert(text)}"
        _print((json.dumps({"line": each, "text": text}) if as_json else line) + "\n")


def _with_context(source: list[str], number: int) -> list[int]:
    """That line's number, with those of the lines that it is nested in and that it holds."""
    depths = {
        no: len(line) - len(line.lstrip()) + line.lstrip().startswith("- ")
        for no, line in enumerate(source, 1)
        if no == number or line.strip()[:1] not in ("", "#")
    }
    chosen = [number]
    for no in sorted((no for no in depths if no < number), reverse=True):
        if depths[no] < depths[chosen[0]]:
            chosen.insert(0, no)
    for no in (no for no in depths if no > number):
        if depths[no] <= depths[number]:
            break
        chosen.append(no)
    return chosen


def _print(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
