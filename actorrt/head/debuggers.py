"""Passes questions from workers' debuggers to their callers, and the answers back. Nothing is journaled."""

from typing import NamedTuple

from actorrt.errors import ActorrtError
from actorrt.head.effects import Effects, ReplyTo
from actorrt.head.state import ClusterState
from actorrt.wire import messages as m
from actorrt.wire.codec import Message

_NO_CALLER = "The program that started it has ended, so nobody can give commands."


class _Debugger(NamedTuple):
    session_id: str
    reply_to: ReplyTo
    request: m.AskCaller | None  # None once it is answered.


class Debuggers:
    def __init__(self, state: ClusterState, effects: Effects, owners: dict[str, str | None]) -> None:
        """`owners` has the owner of each connected client."""
        self._state, self._effects, self._owners = state, effects, owners
        self._open: dict[str, _Debugger] = {}  # By id, from its first request until it leaves.

    def on_question(self, reply_to: ReplyTo, question: Message) -> None:
        match question:
            case m.AskCaller(debugger_id):
                session_id = self._session_of(reply_to[0])
                if session_id not in self._state.sessions:
                    self._effects.answer(reply_to, error=ActorrtError(_NO_CALLER))
                    return
                if not self._is_debugged(session_id):
                    self._tell_program(session_id, m.Debugging(True))
                self._open[debugger_id] = _Debugger(session_id, reply_to, question)
                self._effects.send(session_id, question)
                return
            case m.AnswerDebugger(debugger_id, number, value, refusal):
                debugger = self._open.get(debugger_id)
                if debugger and debugger.request and debugger.request.number == number:
                    self._answer(debugger_id, value, refusal)
            case m.LeaveDebugger(debugger_id) if debugger_id in self._open:
                self._close(question)
        self._effects.answer(reply_to)

    def on_hello(self, client: str) -> None:
        """Tell a client that is new, or that has lost its connection, what it has missed."""
        if self._open and self._is_debugged(session_id := self._session_of(client)):
            self._effects.send(client, m.Debugging(True))
            for debugger in self._open.values():
                if debugger.request and debugger.session_id == session_id == client:
                    self._effects.send(client, debugger.request)

    def tick(self) -> None:
        """Free the other side of a worker or a caller that is gone."""
        for debugger_id, debugger in list(self._open.items()):
            if not self._session_of(debugger.reply_to[0]):
                self._close(m.LeaveDebugger(debugger_id, has_quit=False))
            elif debugger.request and debugger.session_id not in self._state.sessions:
                self._answer(debugger_id, None, _NO_CALLER)

    def _answer(self, debugger_id: str, value: object, refusal: str | None) -> None:
        debugger = self._open[debugger_id] = self._open[debugger_id]._replace(request=None)
        self._effects.answer(debugger.reply_to, value, ActorrtError(refusal) if refusal else None)

    def _close(self, left: m.LeaveDebugger) -> None:
        session_id = self._open.pop(left.debugger_id).session_id
        self._effects.send(session_id, left)
        if not self._is_debugged(session_id):
            self._tell_program(session_id, m.Debugging(False))

    def _is_debugged(self, session_id: str) -> bool:
        return any(debugger.session_id == session_id for debugger in self._open.values())

    def _session_of(self, client: str) -> str:
        """Empty unless the client is connected, and its owner lives."""
        owner = self._owners.get(client) or ""
        actor = self._state.creator_actor(owner)
        return actor.spec["job"] if actor else owner if owner in self._state.sessions else ""

    def _tell_program(self, session_id: str, message: Message) -> None:
        for client in self._owners:
            if self._session_of(client) == session_id:
                self._effects.send(client, message)
