"""The live screen."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.worker import Worker

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.wire import Message
from agentwatch.records import outcomes, quoting
from agentwatch.records.call import Call
from agentwatch.records.waiting import WaitingAction
from agentwatch.store.database import QueryError
from agentwatch.store.query.reader import Reader
from agentwatch.ui import lines, words
from agentwatch.ui.feeds.follower import Live
from agentwatch.ui.feeds.steps import Step
from agentwatch.ui.screen import detail
from agentwatch.ui.screen.board import BoardEntry
from agentwatch.ui.screen.changes import Selected
from agentwatch.ui.screen.control import Control, waiting_actions
from agentwatch.ui.screen.dialogs import (
    ActionQuestion,
    ExplainedPage,
    ExplainedQuestion,
    Page,
    Question,
)
from agentwatch.ui.screen.lists.app import ListsApp
from agentwatch.ui.screen.row_list import in_turn

_LOOK_EVERY = 0.25
_ASK_EVERY = 1.0
_RATE_SAMPLES = 4  # answers of the daemon over which events a second are averaged


class WatchApp(ListsApp):
    TITLE = "agentwatch watch"
    BINDINGS: ClassVar[list[BindingType]] = in_turn(
        Binding("p,space", "pause"),
        Binding("a", "decide('approve')"),
        Binding("r", "decide('reject')"),
        Binding("s", "stop"),
        Binding("d", "diff"),
        Binding("u", "undo"),
    )
    OWN_KEYS: ClassVar[list[tuple[str, str]]] = [
        *ListsApp.OWN_KEYS,
        ("p  space", "pause the stream; the agent goes on"),
        ("a  r", "approve or reject the selected call or action, else the longest waiting"),
        ("s", "stop the selected run"),
        ("d", "the selected call's changes to files, with diffs"),
        ("u", "undo the selected call; outside calls, the whole run"),
    ]

    def __init__(self, live: Live, control: Control) -> None:
        super().__init__(live, control)
        self._waiting_in_pause: list[BoardEntry] = []
        self.paused = False
        self._on_files: Worker[None] | None = None
        self._daemon: Message | None = None
        self._totals: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLES)

    def waiting(self) -> list[BoardEntry]:
        return self._waiting_in_pause if self.paused else self.board.waiting()

    def reader(self) -> Reader | None:
        return self._live.reader

    def on_mount(self) -> None:
        self.look()
        self.redraw()
        self.set_interval(_LOOK_EVERY, self.look)
        self.run_worker(self._follow_daemon())

    def look(self) -> None:
        """A pause holds only the stream."""
        try:
            steps = [] if self.paused else self._live.look()
            for step in steps:
                self.apply(step)
            has_news = bool(self._live.reader and self.overview.look(self._live.reader))
        except (AgentwatchError, QueryError) as error:
            self.say(f"cannot read the store: {error}")
            return
        while self._live.unloaded:
            uid, count = self._live.unloaded.popitem()
            if uid in self.board.entries:
                self.board.entries[uid].unloaded = count
        changed, undos = self._live.take_changes()
        for (run, call), tally in changed.items():
            self.board.put_changes(run, call, tally)
        for undo in undos:
            self.board.put_undo(undo)
        if steps or changed or undos or has_news:
            self.redraw()

    def apply(self, step: Step) -> None:
        if uid := self.board.missing_call(step):
            self._fetch(uid)
        self.board.apply(step)

    def _fetch(self, uid: str) -> None:
        """Bring in a call from before the board's window, or one whose change was skipped."""
        if reader := self._live.reader:
            with suppress(AgentwatchError):  # not stored yet, or pruned
                call = reader.find_call(uid)
                if not self._live.follows(call):
                    return
                if call.run and call.run not in self.board.runs:
                    self.board.runs[call.run] = reader.find_run(call.run)
                self.board.put_call(call)

    async def _follow_daemon(self) -> None:
        while True:
            self._daemon = daemon = await asyncio.to_thread(self._control.status)
            if daemon is None:
                self._totals.clear()
            else:
                self._totals.append((time.monotonic(), daemon["events"]))
            listed = daemon["approvals"] if daemon else ()
            calls = {one["uid"] for one in listed if not WaitingAction.of(one)}
            if not self.paused:
                self._catch_up(calls)
                if self.board.put_asked(waiting_actions(daemon, self._live.run)):
                    self.redraw()
            elif daemon:
                self._note_waiting(calls, waiting_actions(daemon, self._live.run))
                self.redraw()
            self.redraw_bars()
            await asyncio.sleep(_ASK_EVERY)

    def _note_waiting(self, calls: set[str], actions: list[WaitingAction]) -> None:
        """In a pause the board stands still, so this keeps what waits apart from it."""
        found = [entry for entry in self._waiting_in_pause if entry.key in calls]
        found += (BoardEntry(each.id, each.run, each.since, asked=each) for each in actions)
        for uid in calls - {entry.key for entry in found}:
            with suppress(AgentwatchError, QueryError):  # not stored yet
                call = self._live.reader.find_call(uid) if self._live.reader else None
                if call and self._live.follows(call):
                    found.append(BoardEntry(uid, call.run, call.started, call))
        self._waiting_in_pause = sorted(found, key=lambda entry: entry.time)

    def _catch_up(self, waiting: set[str]) -> None:
        stale = waiting - self.board.entries.keys()
        if self._live.skipped:
            entries = self.board.entries.values()
            stale |= {entry.key for entry in entries if entry.call and not entry.call.ended}
        with suppress(QueryError):  # `look` reports it
            for uid in stale:
                self._fetch(uid)
        if stale:
            self.redraw()

    def status(self) -> Text:
        daemon, runs = self._daemon, self.board.runs.values()
        lost = max(daemon["lost"] if daemon else 0, sum(run.lost for run in runs))
        unknown = any(run.lost_unknown for run in runs) or bool(
            daemon and daemon.get("lost_unknown")
        )
        waiting = len(self.waiting())
        engine = daemon["engine"] if daemon else next((r.engine for r in reversed(runs)), "")
        parts = [
            Text("PAUSED", "bold reverse") if self.paused else Text("live", "bold green"),
            Text(quoting.clipped(engine if daemon else f"{engine or ''} (no daemon)".strip())),
            Text(f"{self._rate():,.0f} events/s"),
            Text(f"{lost:,}{'+?' * unknown} lost", lines.BREACH if lost or unknown else ""),
            Text(
                outcomes.counted(self.board.breaches, "breach"),
                lines.BREACH if self.board.breaches else "",
            ),
        ]
        if daemon and (fault := daemon.get("store_fault")):
            parts.insert(1, Text(f"STORE {fault.replace('_', '-').upper()}", "bold reverse red"))
        if waiting:
            parts.append(Text(f"{waiting} WAITING", "bold reverse yellow"))
        if unhandled := self.open_count():
            parts.append(Text(f"{unhandled} OPEN", "bold reverse red"))
        if self._live.skipped:
            parts.append(Text(f"{self._live.skipped:,} not shown", lines.QUIET))
        return Text.assemble(" ", Text("  ").join(parts))

    def _rate(self) -> float:
        if len(self._totals) < 2:
            return 0
        (then, before), (now, total) = self._totals[0], self._totals[-1]
        return max(total - before, 0) / (now - then)

    def action_pause(self) -> None:
        self.paused, self._waiting_in_pause = not self.paused, self.board.waiting()
        self.look()
        self.redraw()

    async def action_decide(self, op: str) -> None:
        row = self.listing.selected
        waiting = [row.entry] if row and row.entry.waiting else self.waiting()
        if waiting and waiting[0].asked:
            await self._decide_action(op, waiting[0].asked)
            return
        call = waiting[0].call if waiting else None
        if call is None:
            self.say("no call is waiting, and no action")
            return
        await self._confirm(
            ExplainedQuestion(f"{op.capitalize()} this call?", detail.request(call)),
            partial(self._control.decide, op, call.uid),
            f"{'approved' if op == 'approve' else 'rejected'} {words.caller(call)}",
        )

    async def _decide_action(self, op: str, asked: WaitingAction) -> None:
        body, what = detail.action(asked), f"{asked.op} {asked.target()}"
        decide = partial(self._control.decide, op, asked.id)
        if op == "reject":
            await self._confirm(
                ExplainedQuestion("Reject this action?", body), decide, f"rejected {what}"
            )
            return
        question = ActionQuestion(asked, body)
        await self._confirm(
            question, lambda why: decide(why, question.lasting, question.under), f"approved {what}"
        )

    async def action_stop(self) -> None:
        row = self.listing.selected
        run = self.find_run(row.entry.run) if row else None
        if run is None or run.ended:
            self.say("select a row of a running run first")
            return
        await self._confirm(
            ExplainedQuestion("Stop this run, and kill all of its processes?", detail.fields(run)),
            partial(self._control.stop, run.id),
            f"stopped run {words.run_title(run)}",
        )

    def action_diff(self) -> None:
        async def show(selected: Selected, call: Call | None) -> None:
            body = await asyncio.to_thread(selected.diff)
            by = f"by {words.caller(call)}" if call else words.OUTSIDE
            self.push_screen(Page(f"Changed {by}", body))

        self._with_selected(show)

    def action_undo(self) -> None:
        async def ask(selected: Selected, call: Call | None) -> None:
            what = words.caller(call) if call else f"ALL of run {selected.run}"
            offer = await asyncio.to_thread(selected.offer)
            if not offer.is_possible:
                self.push_screen(Page(f"Cannot undo {what}", offer.body))
            elif await self.push_screen_wait(Question(f"Undo {what}?", offer.body)):
                self.say("undoing")
                self.say(await asyncio.to_thread(selected.undo))

        self._with_selected(ask)

    def _with_selected(self, work: Callable[[Selected, Call | None], Awaitable[None]]) -> None:
        """One at a time, so that a key that is held down opens one page."""
        row = self.listing.selected
        if row is None or row.entry.run is None or row.entry.asked:
            self.say("select a row of a run first")
            return
        if row.incident and row.incident.call_uid and not row.entry.call:
            self.say("o shows its call in the stream, where d and u act on it")
            return
        call = None if row.key[1] == "run" else row.entry.call
        selected = Selected(self._live.layout, row.entry.run, call.uid if call else None)

        async def guarded() -> None:
            try:
                await work(selected, call)
            except AgentwatchError as error:
                self.say(str(error))

        if not self._on_files or self._on_files.is_finished:
            self._on_files = self.run_worker(guarded())

    async def _confirm(
        self, question: ExplainedPage, request: Callable[[str | None], None], done: str
    ) -> None:
        """It returns once the question is up, so that the next key goes there."""

        async def send() -> None:
            try:
                await asyncio.to_thread(request, question.why)
            except AgentwatchError as error:
                self.say(str(error))
            else:
                self.say(done)

        def answered(yes: bool | None) -> None:
            if yes:
                self.run_worker(send())

        await self.push_screen(question, answered)
