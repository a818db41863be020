"""Streams as TCP gives them: in order and once, but late, stalled by a partition, or cut off half way."""

from actorrt.wire.frames import unpack

SLOW_S_MAX = 0.4
SILENCE_S = 3.0  # How long it takes to learn that a peer's machine has gone down.


class Network:
    def __init__(self, clock, note):
        self.clock, self.note = clock, note
        self.listeners = {}  # By service: a process, and what it does with a new connection.
        self.dialled = {}  # The open connections, by their callers' ends.

    def dial(self, address, token, service, on_messages, on_close, lock=None):
        """As `actorrt.wire.connection.dial`."""
        near = Connection(self, self.clock.running)
        near.on_messages, near.on_close = on_messages, on_close
        process, on_connection = self.listeners[service]
        if not process.is_alive:
            near.process.call_at(
                self.arrival_s(near.process, process), near.close, ConnectionRefusedError("refused")
            )
            return near
        far = Connection(self, process)
        near.peer, far.peer = far, near
        self.dialled[near] = service

        def accept():
            on_connection(far)
            far.carry(lambda: near.is_open and near.on_proven())

        near.carry(accept)
        return near

    def arrival_s(self, sender, receiver):
        now_s, rng, here, there = self.clock.now_s, self.clock.rng, sender.machine, receiver.machine
        if here is there:
            return now_s + rng.random() * 0.001
        is_slow = now_s < here.slow_until_s or now_s < there.slow_until_s
        return max(now_s, here.cut_until_s, there.cut_until_s) + rng.random() * (
            SLOW_S_MAX if is_slow else 0.005
        )

    def reset(self, near):
        """What is under way is lost, and each end finds out in its own time."""
        for end in (near, near.peer):
            end.is_deaf = True
            end.process.call_later(self.clock.rng.random() * 0.1, end.close, ConnectionResetError("reset"))


class Connection:
    """One end, with as much of the real one's interface as the head and its clients use."""

    backlog_bytes = 0

    def __init__(self, network, process):
        self.process, self.peer = process, None
        self.is_open, self.is_deaf = True, False
        self.on_messages = self.on_close = self.on_proven = lambda *_: None
        self._network = network
        self._queued = []
        self._last_arrival_s = 0.0
        process.on_death.append(self._hang_up)

    @property
    def is_local(self):
        return self.peer is not None and self.peer.process.machine is self.process.machine

    def watch(self, loop):
        pass

    def queue(self, packed):
        self._queued.append(unpack(packed))

    def flush(self):
        batch, self._queued = self._queued, []
        self.send(batch)

    def write(self, packed):
        self.send([unpack(packed)])

    def send(self, batch):
        if self.is_open:
            self.carry(self.peer._receive, batch)

    def carry(self, callback, *args, after_s=0.0):
        """Have the peer's process run this, behind all that was sent before."""
        arrival_s = self._network.arrival_s(self.process, self.peer.process) + after_s
        self._last_arrival_s = max(self._last_arrival_s, arrival_s)
        self._network.clock.at(self._last_arrival_s, self.peer.process, callback, args)

    def stall(self, until_s):
        """As when its packets are dropped and sent again, while those of other streams get through."""
        self._last_arrival_s = max(self._last_arrival_s, until_s)

    def close(self, error=None):
        if self.is_open:
            self._hang_up(False)
            self.on_close(error)

    def _hang_up(self, is_silent):
        if self.is_open:
            self.is_open = False
            self._network.dialled.pop(self, None)
            if self.peer:
                self.carry(self.peer.close, after_s=SILENCE_S * is_silent)

    def _receive(self, batch):
        if self.is_open and not self.is_deaf:
            self._network.note("hears", self.peer.process, batch)
            self.on_messages(batch)
