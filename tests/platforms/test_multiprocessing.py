"""A script's own classes and functions work in the processes that its workers start."""

from tests.support import run_script

POOLS = """
    import dataclasses, enum, functools, multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import actorrt
    from actorrt import train, tune

    SCALE, OFFSET = 10, None

    class Kind(enum.Enum):
        EVEN, ODD = 0, 1

    @dataclasses.dataclass
    class Row:
        value: int
        kind: Kind

    def set_up(offset):
        global OFFSET
        OFFSET = offset

    @functools.cache
    def scaled(x):
        return x * SCALE

    def main(x):  # The fork server has a function of this name.
        return Row(scaled(x) + OFFSET, Kind(x % 2))

    def put_through_a_pool(queue, method):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            queue.put(pool.submit(scaled, 5).result())

    def fit(config):
        context = multiprocessing.get_context(config["method"])
        with context.Pool(1, set_up, [3]) as pool:
            assert pool.map(main, [1, 2], chunksize=1) == [Row(13, Kind.ODD), Row(23, Kind.EVEN)]
        queue = context.Queue()
        child = context.Process(target=put_through_a_pool, args=(queue, config["method"]))
        child.start()
        child.join()
        return {"value": queue.get(timeout=30)}

    class Fitter:
        def fit(self, config):
            return fit(config)

    methods = ["fork", "forkserver", "spawn"]
    actorrt.block(actorrt.init())
    trials = actorrt.block(tune.run(fit, {"method": tune.grid_search(methods)}, fail_fast=True))
    print([trial.last_result["value"] for trial in trials])
    print(actorrt.block(train.run(fit, {"method": None}, num_workers=1)).metrics["value"])
    print(actorrt.block(actorrt.block(actorrt.spawn(Fitter)).fit({"method": "spawn"})))
"""


def test_pools_and_processes_under_every_start_method(tmp_path):
    assert run_script(tmp_path, POOLS).stdout.splitlines() == ["[50, 50, 50]", "50", "{'value': 50}"]
