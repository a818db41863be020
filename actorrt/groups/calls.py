"""A group's call: one ordinary call to each member, and the future of their results."""

from __future__ import annotations

import contextlib
import functools
import itertools
from asyncio import Future, _get_running_loop
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.client.call_futures import ActorCall, CallFuture, Stream, StreamFuture
from actorrt.actors.client.handle import ActorHandle, new_sender, view_of
from actorrt.actors.client.unfetched_calls import counts_as_done, reply_of, wait_for_value
from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.loops import DeferredInterrupt
from actorrt.actors.serialization import pickling
from actorrt.errors import ActorDied, ActorrtError
from actorrt.groups import arguments
from actorrt.groups.arguments import Scatter
from actorrt.wire.schemas import bare_status

# How long an error waits for the other members. One that has died makes its peers' collectives raise,
# and their errors come before the news of its death, which is the real cause.
OTHERS_PATIENCE_S = 0.5


class Members:
    """The members that a group object calls."""

    def __init__(self, handles: Sequence[ActorHandle[Any]], ranks: range) -> None:
        self._handles = handles  # In a notebook, the group lasts as long as these.
        self.whole = whole = [view_of(handle) for handle in handles]
        self.ranks = ranks
        self.views = [whole[rank] for rank in ranks]

    def catch_up(self) -> None:
        """Once any member is known to restart, take all for restarting, before the head says so of each."""
        statuses = [view.status for view in self.whole]
        if len({status["incarnation"] for status in statuses}) > 1:
            newest = max(statuses, key=lambda status: status["incarnation"])
            for view in self.whole:
                view.update(bare_status(view.id, "waiting", newest["incarnation"], death=newest["death"]))

    def are_on_this_node(self) -> bool:
        session = self.whole[0].session
        return session.private or all(session.is_on(view.status["node_id"]) for view in self.views)


class _OneGeneration:
    """Keeps a call from reaching some members before a restart and others after it."""

    number: int | None = None  # Set when the call is first sent.

    def admits(self, incarnation: int) -> bool:
        if self.number is None:
            self.number = incarnation
        return self.number == incarnation

    def new_call(self, kind: type[CallFuture], *, loop: Any) -> CallFuture:
        call = kind(loop=loop)
        call.admits = self.admits
        return call


def call(members: Members, method: str, /, *args: Any, **kwargs: Any) -> AnyLoopFuture[list[Any]]:
    try:
        rows = _encode(members, method, args, kwargs)
    except (TypeError, MemoryError) as error:
        failed = AnyLoopFuture[list[Any]]()
        failed.finish(None, error)
        return failed
    kind = GroupCall if members.are_on_this_node() else RemoteGroupCall
    return kind(members, _send(members, ActorCall, method, rows, tuple(kwargs)))


def open_streams(members: Members, method: str, /, *args: Any, **kwargs: Any) -> list[Stream[Any]]:
    rows = _encode(members, method, args, kwargs)
    return [Stream(it) for it in _send(members, StreamFuture, method, rows, tuple(kwargs))]


def _encode(
    members: Members, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[arguments.Values]:
    values, size = (*args, *kwargs.values()), len(members.views)
    if all(map(call_protocol.is_plain, values)):
        return [values] * size
    named = []
    for name, value in call_protocol.named_arguments(f"the group's {method}", args, kwargs):
        items = value.items_for(size) if type(value) is Scatter else [value]
        named += [(name, item) for item in items if not isinstance(item, AnyLoopFuture)]
    try:
        return arguments.for_members(values, size, all_on_this_node=members.are_on_this_node())
    except (ActorrtError, MemoryError):  # The node could not store a large value.
        raise
    except Exception as error:
        raise pickling.unpicklable(named, error) from None


def _send(
    members: Members,
    kind: type[CallFuture],
    method: str,
    rows: list[arguments.Values],
    keywords: tuple[str, ...],
) -> list[Any]:
    members.catch_up()
    generation, thread = _OneGeneration(), get_ident()
    new_call: Any = functools.partial(generation.new_call, kind)
    calls: list[CallFuture] = []
    with contextlib.nullcontext() if _get_running_loop() else DeferredInterrupt():
        try:
            for view, row in zip(members.views, rows, strict=True):
                view.watch()  # So that a restart is known before the next call, and a death at once.
                sender = view.senders.get(thread) or new_sender(view)
                if keywords:
                    count = len(row) - len(keywords)
                    sent = sender.call(
                        new_call, method, row[:count], dict(zip(keywords, row[count:], strict=True))
                    )
                else:
                    sent = sender.call(new_call, method, row, {})
                calls.append(sent)
                if generation.number is None:
                    generation.number = sender.sent_to(sent)
        except BaseException:
            for sent in calls:
                sent.cancel()
            raise
    return calls


class GroupCall(AnyLoopFuture[list[Any]]):
    """The members' results in rank order. A death fails it at once, and any other error soon."""

    def __init__(self, members: Members, calls: list[CallFuture]) -> None:
        super().__init__()
        self.parts = self.member_calls = calls
        self._members = members
        self._raised: list[CallFuture] = []
        self._count_ended = itertools.count(1).__next__  # Unlike `+=`, it is safe between threads.
        self._begin()

    def _begin(self) -> None:
        on_part = self._on_part
        for part in self.parts:
            part.add_listener(on_part)
        if not self.parts:
            self.finish([], None)

    def pass_on(self) -> list[CallFuture]:
        """The members' calls, for `scatter`. Their receiver raises any error, so it is not logged here."""
        self.add_listener(lambda ended: ended.outcome)
        return self.member_calls

    def withdraw(self) -> None:
        for part in self.parts:
            part.cancel()

    def _on_part(self, part: Any) -> None:
        if part.cancelled():
            self.cancel()
            return
        if isinstance(error := part.exception(), ActorDied) and error.actor == part.sender.label:
            self._members.catch_up()
            self.finish(None, error)
            self.withdraw()  # Or what is still unsent would reach only some members.
            return
        if error is not None:
            self._raised.append(part)
            if self._raised[0] is part:
                self._give_up_later()
        if self._count_ended() == len(self.parts):
            self._fail() if self._raised else self.finish([it.result() for it in self.parts], None)

    def _give_up_later(self) -> None:
        self._members.whole[0].session.call_later(OTHERS_PATIENCE_S, self._give_up)

    def _give_up(self) -> None:
        if any(it.sender.is_in_doubt(it) for it in self.member_calls):  # The head is about to say why.
            self._give_up_later()
        else:
            self._fail()

    def _fail(self) -> None:
        if Future.done(self):
            return
        first, ranks = self._raised[0], dict(zip(self.member_calls, self._members.ranks, strict=True))
        error: Any = first.exception()
        if len(self._raised) > 1 and self._raised[1].exception() is error:  # An argument has failed.
            self.finish(None, error)
            return
        note = f"The call of {first.method} failed in {first.sender.label}."
        if others := sorted(ranks[it] for it in self._raised[1:]):
            note += f" So it did in ranks {others}."
        if running := [rank for it, rank in ranks.items() if not it.done()]:
            note += (
                f" Ranks {running} are still in this call. If they wait for it in a collective, they will "
                "take no other call: kill the group, or end a member's process to restart it."
            )
        with contextlib.suppress(Exception):  # The user's class may take no notes or attributes.
            error.add_note(note)
            if getattr(error, "rank", None) is None:
                error.rank = ranks[first]
        self.finish(None, error)

    def __repr__(self) -> str:
        is_done = Future.done(self) or counts_as_done(self)
        state = "cancelled" if self.cancelled() else "done" if is_done else "pending"
        return f"<call of {len(self.parts)} members of a group, {state}>"


class RemoteGroupCall(GroupCall):
    """It follows its members' calls only once someone asks for it, since that fetches their results.

    So large results that are only scattered to another group go there from their own nodes.
    """

    def _begin(self) -> None:
        self._count_wishes = itertools.count().__next__

    def done(self) -> bool:
        """Whoever waits for a future asks this."""
        if counts_as_done(self):
            return True
        self._follow()
        return Future.done(self)

    def pass_on(self) -> list[CallFuture]:
        """A listener would fetch the results."""
        return self.member_calls

    def _follow(self) -> None:
        if self._count_wishes() == 0:
            super()._begin()

    def follow_replies(self, replied: AnyLoopFuture[None], end: Callable[[object], None]) -> None:
        """For `reply_of`: call `end` once every member has replied, or once the group's call has failed."""
        count_replied = itertools.count(1).__next__

        def on_reply(member: CallFuture, _: object) -> None:
            if Future.done(member) and member.outcome[1] is not None:
                self.add_listener(end)
            elif count_replied() == len(self.parts):
                self.add_listener(end) if all(map(Future.done, self.parts)) else end(self)

        replied.parts = replies = [reply_of(member) for member in self.member_calls]
        for member, reply in zip(self.member_calls, replies, strict=True):
            reply.add_listener(functools.partial(on_reply, member))
        if not replies:
            end(self)

    def serve_in_background(self) -> None:
        self._follow()
        super().serve_in_background()

    def result(self) -> list[Any]:
        self._fetch()
        return super().result()

    def exception(self) -> BaseException | None:
        self._fetch()
        return super().exception()

    def _fetch(self) -> None:
        self._follow()
        if self.replied and self.replied.done():
            wait_for_value(self)
