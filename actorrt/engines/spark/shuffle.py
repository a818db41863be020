"""A shuffle whose reducers prefer no host.

Those of `partitionBy` prefer the hosts that have their input, so Spark would put several tasks of the barrier
stage on one executor. Those of a join do not. pyspark builds its joins on `partitionBy`, hence the JVM's.
"""

import pickle
import struct
from collections.abc import Iterable, Iterator
from typing import Any

_KEY = struct.Struct("!II")  # A long, by whose lower half Spark partitions.


def shuffled(pairs: Any, partitions: int) -> Any:
    """Of an RDD of (partition number, value), the values, each in that partition."""
    from pyspark import RDD
    from pyspark.serializers import CPickleSerializer

    sc = pairs.context
    frames = pairs.mapPartitionsWithIndex(_frames)
    frames._bypass_serializer = True
    as_pairs = sc._jvm.JavaPairRDD.fromJavaRDD
    keyed = sc._jvm.PairwiseRDD(frames._jrdd.rdd()).asJavaPairRDD()
    joined = keyed.leftOuterJoin(as_pairs(sc._jsc.emptyRDD()), sc._jvm.PythonPartitioner(partitions, 0))
    return RDD(as_pairs(joined.values()).keys(), sc, CPickleSerializer())


def _frames(index: int, pairs: Iterable[tuple[int, Any]]) -> Iterator[bytes]:
    for number, (partition, value) in enumerate(pairs):
        # A join holds all values of one key in memory, so the keys differ.
        yield _KEY.pack(hash((index, number)) & 0xFFFFFFFF, partition)
        yield pickle.dumps(value)
