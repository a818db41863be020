"""How a quorum forms and aborts its NCCL groups, against a stand-in. `make test-gpu` has the real thing."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import actorrt
from actorrt.elastic.quorum_protocol import Quorum
from tests.support import wait_until


class Controller:
    def __init__(self):
        self.has_ended, self.is_asked, self.has_decided = (threading.Event() for _ in range(3))

    def ask(self, question, *_):
        if question == "watch":
            self.has_ended.wait()
        elif question == "outcome":
            self.is_asked.set()
            self.has_decided.wait()


def two_ranks_lose_their_quorum():
    import torch

    from actorrt.gang.rank.process_group import serve_store
    from actorrt.train.exchange.quorum_peers import QuorumPeers
    from tests.train import nccl_stand_in

    nccl_stand_in.install()
    store, controller, variables = serve_store("127.0.0.1", 0), Controller(), dict(os.environ)

    quorums = [Quorum(1, [1, 1], own, [0], True, False, 0, 0, "127.0.0.1", store.port) for own in range(2)]
    first, second = (QuorumPeers(torch.device("cpu"), quorum, 0, controller) for quorum in quorums)

    def join(peers):
        peers.connect(uses_nccl=True)
        assert peers.exchange(numbers=[peers.position + 1]) == [3]
        return peers._everyone._group

    with ThreadPoolExecutor() as pool:
        joining = pool.submit(join, first)
        wait_until(lambda: first._nccl_groups)  # Real ranks do not share their environment variables.
        groups = [join(second), joining.result()]
    assert os.environ == variables and not any(group.has_watchdog for group in groups)
    controller.has_ended.set()
    assert controller.is_asked.wait(60) and not any(group.aborted.is_set() for group in groups)
    controller.has_decided.set()
    assert all(group.aborted.wait(60) for group in groups)


async def test_groups_have_no_watchdog_and_are_aborted_once_no_rank_counts_a_sum(shared_cluster):
    await actorrt.submit(two_ranks_lose_their_quorum)
