"""The index may only save time: every answer must be that of the fit test, shown every node."""

import random

import pytest

from actorrt.head.placement import explain, placer
from actorrt.head.placement.bit_slices import BitSlices, bits_of
from actorrt.head.placement.expected_nodes import future_nodes
from actorrt.head.placement.node_search import NodeSearch
from actorrt.resources.fit import STRATEGIES, fit, fit_most
from actorrt.resources.labels import AGENT_LABEL
from actorrt.resources.pool import Pool
from actorrt.resources.quantities import UNIT
from actorrt.resources.selectors import matches
from actorrt.wire import messages as m
from tests.head.consistency import all_places, check_state
from tests.head.harness import Head, need, stored

BUNDLES = [
    {},
    {"CPU": 0.5},
    {"CPU": 1},
    {"CPU": 2},
    {"CPU": 4},
    {"GPU": 0.3},
    {"GPU": 0.6, "CPU": 1},
    {"GPU": 1},
    {"GPU": 2, "disk": 1},
    {"disk": 2},
]
SELECTORS = [{}, {}, {}, {"zone": "a"}, {"zone": "!a"}, {"zone": "in(b,c)"}, {"zone": "!in(a,b)"}]


def holding(pool, places):
    emptied = Pool(pool.total)
    for place in places:
        if place.source is pool:
            emptied.take(place.grant)
    return emptied


def ids(plan):
    return plan and [(node.id, bundle, grant) for (node, bundle), grant in plan]


class ScannedSites(NodeSearch):
    """Works out each answer about nodes again, by visiting them all."""

    answers = None  # The kinds of them that were compared.

    def _scan(self, request, selector, imagined=()):
        nodes = [n for n in (*self._state.nodes.values(), *imagined) if matches(selector, n.spec["labels"])]
        return [node for node in nodes if not (node.draining or node.id in request.avoids)]

    def _compare(self, question, request, found, expected):
        assert ids(found) == ids(expected)
        self.answers.add((question, len(request.bundles) > 1, found is not None))

    def fit_now(self, request, selector, earmarks):
        found = super().fit_now(request, selector, earmarks)
        if request.need["group"] is None:
            nodes = [node for node in self._scan(request, selector) if node.id not in self._unreachable]
            if not any(request.bundles):
                nodes.sort(key=lambda node: (AGENT_LABEL in node.spec["labels"], len(node.actors)))
            pools = [((node, None), node.pool.copy()) for node in nodes]
            for (node, _), pool in pools:
                for earmark in earmarks:
                    for name, units in earmark.by_node.get(node.id, {}).items():
                        pool.free[name] = max(0, pool.free[name] - units)
            bundles, strategy = request.bundles, request.need["strategy"]
            if request.most == len(bundles):
                expected = fit(bundles, strategy, pools)
            else:
                expected = fit_most(bundles[0], len(bundles), request.most, strategy, pools)
            self._compare("now", request, found, expected)
        return found

    def fit_alone(self, request, held):
        found = super().fit_alone(request, held)
        if request.need["group"] is None:
            for selector in request.need["selectors"]:
                nodes = self._scan(request, selector, future_nodes(self._state, len(request.bundles)))
                pools = [((node, None), holding(node.pool, held)) for node in nodes]
                if expected := fit(request.bundles, request.need["strategy"], pools):
                    assert found and found[0] is selector
                    break
            self._compare("alone", request, found and found[1], expected)
        return found

    def fit_beside_old_holders(self, request, selector, preferred, old_s):
        found = super().fit_beside_old_holders(request, selector, preferred, old_s)
        old = [place for place in all_places(self._state) if place.since_s <= old_s]
        nodes = sorted(self._scan(request, selector), key=lambda node: node.id not in preferred)
        pools = [((node, None), holding(node.pool, old)) for node in nodes]
        self._compare("later", request, found, fit(request.bundles, request.need["strategy"], pools))
        return found

    def roomiest(self, request, selector):
        found = super().roomiest(request, selector)
        if request.need["group"] is None:
            pools = [node.pool for node in self._scan(request, selector)]
            assert explain.busy(request.bundles, found) == explain.busy(request.bundles, pools)
        return found


class RandomHead(Head):
    def __init__(self, seed):
        self.rng = random.Random(seed)
        super().__init__()

    def _settle(self):
        """With no replay at every event, which the other tests have."""
        records, self.sent = self.core.take_effects()
        self.journal += stored(records)

    def add_some_node(self, node_id):
        rng = self.rng
        labels = rng.choice([{}, {AGENT_LABEL: "1"}, *({"zone": zone} for zone in "aabc")])
        extras = rng.choice([{}, {"GPU": 1}, {"GPU": 2}, {"GPU": 3, "disk": 2}])
        self.add_node(node_id, labels, CPU=rng.choice([1, 2, 4, 6]), **extras)

    def some_need(self, count):
        rng = self.rng
        bundles = rng.choices(BUNDLES, k=count) if count <= 3 else [rng.choice(BUNDLES)] * count
        selectors = rng.choices(SELECTORS, k=rng.choice([1, 1, 2]))
        wants = need(*bundles, strategy=rng.choice(STRATEGIES), selectors=selectors)
        return wants | {"least": 2} if count > 3 and rng.random() < 0.3 else wants

    def pass_time(self, seconds):
        for _ in range(seconds * 4):
            self.now += 0.25
            self.core.tick(self.now)
            self._settle()
            for node_id in self.state.nodes.keys() - self.core._placer.unreachable:
                self.core.on_message(node_id, m.Heartbeat(0, []), self.now)

    def step(self, name):
        rng, state = self.rng, self.state
        nodes, groups = [*state.nodes], [*state.groups]
        running = [actor.id for actor in state.actors.values() if actor.place]
        match rng.choices(range(13), [24, 10, 16, 6, 6, 3, 1, 4, 2, 3, 3, 1, 0.3])[0]:
            case 0:
                self.spawn(name, self.some_need(1), max_restarts=rng.randrange(2))
            case 1:
                self.ask(m.Reserve(name, self.some_need(rng.randrange(1, 8))))
            case 2 if running:
                self.exit(rng.choice(running))
            case 3 if groups:
                self.ask(m.Release(rng.choice(groups)))
            case 4 if len(nodes) < 12:
                self.add_some_node(name)
            case 5 if nodes:
                self.disconnect(rng.choice(nodes))
            case 6 if nodes:
                self.ask(m.Drain(rng.choice(nodes), 10))
            case 7:
                self.pass_time(1)
            case 8:
                self.why_waiting()
            case 9 if groups:
                self.spawn(name, self.some_need(1) | {"group": rng.choice(groups)})
            case 10 if running:
                creator = state.actors[rng.choice(running)]
                self.hello(client := f"{creator.id}.{creator.incarnation}")
                self.spawn(name, self.some_need(1), client)
            case 11:
                expected_type = {
                    "type": "t",
                    "most": rng.randrange(3),
                    "resources": {"CPU": 8 * UNIT},
                    "labels": {},
                }
                self.ask(m.Expect("autoscaler", [expected_type], None))
            case 12:
                self.restart()
                self.hello("job", returning=True)
                for node in [*self.state.nodes.values()]:
                    self.rejoin(node.id, [(actor.id, actor.incarnation) for actor in node.actors.values()])


def test_every_answer_is_that_of_a_scan_of_all_nodes(monkeypatch):
    monkeypatch.setattr(placer, "NodeSearch", ScannedSites)
    monkeypatch.setattr(ScannedSites, "answers", set())
    for seed in range(8):
        head = RandomHead(seed)
        for number in range(6):
            head.add_some_node(f"first{number}")
        for number in range(600 if seed == 0 else 120):  # The long one loses enough nodes to renumber them.
            head.step(f"x{number}")
        check_state(head.state)
    assert len(ScannedSites.answers) == 12, "each question came up for one and for more bundles, met and not"


@pytest.mark.parametrize("seed", range(5))
def test_a_gauge_compares_as_its_numbers_do(seed):
    rng, numbers, values = random.Random(seed), BitSlices(), [0] * 70
    for _ in range(200):
        position = rng.randrange(len(values))
        values[position] = rng.getrandbits(rng.choice([1, 3, 60]))
        numbers.set(position, values[position])
        among, bound = rng.getrandbits(len(values)), rng.choice([2, rng.choice(values) + rng.randint(-1, 1)])
        asked = {position: values[position] for position in range(len(values)) if among >> position & 1}
        assert [*bits_of(numbers.at_least(bound, among))] == [s for s in asked if asked[s] >= bound]
        for found, best in (numbers.lowest(among), min), (numbers.highest(among), max):
            value = best(asked.values())
            assert [*bits_of(found)] == [s for s in asked if asked[s] == value]
        assert numbers.sum(among) == sum(asked.values())
