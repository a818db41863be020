"""Reports deadlocks, and fails one of the waits where it is certain that none can end.

Processes report their long waits. Those reports are of different moments, so before anything is failed
every process that matters is asked twice more, and must give the same answer. Nothing here is journaled.
"""

from actorrt.head.effects import Effects
from actorrt.head.placement.request import Request
from actorrt.head.state import ClusterState
from actorrt.head.supervisor import Supervisor
from actorrt.head.wait_graph import Suspicion, WaitGraph
from actorrt.wire import messages as m
from actorrt.wire.schemas import Waits

REVIEW_S = 0.5
REQUEST_AGE_S_MIN = 1.0
NOTICE_S = 4.0  # A deadlock that is certain has been ended by then, and needs no notice.
RECHECK_S = 5.0
_PAUSE_S_PER_WORK = 0.001  # A large cluster is reviewed less often.


class _Case:
    def __init__(self, since_s: float) -> None:
        self.since_s = since_s
        self.check_at_s = 0.0
        self.is_told = False
        self.asked: list[str] = []
        self.unanswered: set[str] = set()
        self.answers: list[Waits] | None = None  # To the check before this one.


class Deadlocks:
    def __init__(self, state: ClusterState, effects: Effects, supervisor: Supervisor) -> None:
        self._state = state
        self._effects = effects
        self._supervisor = supervisor
        self._reports: dict[str, Waits] = {}  # By client.
        self._cases: dict[tuple[str, str], _Case] = {}  # By session and subject.
        self._due_s = 0.0

    def on_waiting(self, client: str, waits: Waits) -> None:
        self._reports[client] = waits
        for case in self._cases.values():
            case.unanswered.discard(client)

    def forget(self, client: str) -> None:
        self._reports.pop(client, None)

    def tick(self, now_s: float) -> None:
        if now_s < self._due_s:
            return
        graph = WaitGraph(self._state, self._supervisor.placer, self._reports)
        suspicions = [*graph.cycles(), *graph.shortages(now_s - REQUEST_AGE_S_MIN)]
        self._due_s = now_s + max(REVIEW_S, graph.work * _PAUSE_S_PER_WORK)
        earlier, self._cases = self._cases, {}
        resumed: set[str] = set()  # Sessions that run again, so their other suspicions are out of date.
        for suspicion in suspicions:
            if suspicion.session_id in resumed:
                continue
            key = suspicion.session_id, suspicion.subject
            case = self._cases[key] = earlier.get(key) or _Case(now_s)
            if self._is_confirmed(suspicion, case, now_s):
                del self._cases[key]
                resumed.add(suspicion.session_id)
                self._break(suspicion)
            elif not case.is_told and now_s - case.since_s >= NOTICE_S:
                case.is_told = True
                self._effects.send(suspicion.session_id, m.StillWaiting(suspicion.text))

    def _is_confirmed(self, suspicion: Suspicion, case: _Case, now_s: float) -> bool:
        """Checks again when that is due, and returns whether two checks in a row have found it certain."""
        clients = suspicion.clients if suspicion.victim else []
        if clients != case.asked:
            case.answers, case.asked = None, []
        elif clients and not case.unanswered:
            answers = [self._reports[client] for client in clients if client in self._reports]
            is_certain = len(answers) == len(clients) and all(
                it["state"] == "certain" and not (suspicion.is_whole_session and it["has_threads"])
                for it in answers
            )
            if is_certain and answers == case.answers:
                return True
            case.answers, case.asked = answers if is_certain else None, []
            case.check_at_s = now_s if is_certain else case.check_at_s
        if clients and now_s >= case.check_at_s:
            case.asked, case.unanswered, case.check_at_s = clients, set(clients), now_s + RECHECK_S
            for client in clients:
                check = m.CheckWaits(client.partition(".")[0])
                if client in self._reports:
                    self._effects.send(client, check)
                else:  # An idle actor may have no connection to the head.
                    self._supervisor.tell_its_node(check.actor_id, check)
        return False

    def _break(self, suspicion: Suspicion) -> None:
        if isinstance(suspicion.victim, Request):
            self._supervisor.refuse(suspicion.victim.requester, suspicion.text)
        elif suspicion.victim:
            client, call = suspicion.victim
            self.forget(client)
            self._effects.send(client, m.FailCall(call, suspicion.text))
