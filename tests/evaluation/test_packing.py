from types import SimpleNamespace

from contrast_icl.evaluation.packing import SizedShard, pack


def test_units_keep_a_prefix_together_and_shrink_towards_the_end():
    parts = [SizedShard(SimpleNamespace(name=i, rows=1, probes=()), (i // 2,), 10) for i in range(400)]
    units = [[sized.shard.name for sized in unit] for unit in pack(parts, max_tokens=100, replicas=4)]
    assert [name for unit in units for name in unit] == list(range(400))
    assert all(unit[0] % 2 == len(unit) % 2 == 0 for unit in units)
    assert (len(units[0]), [len(unit) for unit in units[-8:]]) == (10, [2] * 8)
    assert {len(unit) for unit in pack(parts, max_tokens=100, replicas=1)} == {10}
