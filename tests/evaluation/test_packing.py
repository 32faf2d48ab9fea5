from types import SimpleNamespace

from contrast_icl.evaluation.packing import SizedShard, pack


def test_units_keep_a_prefix_together_and_shrink_towards_the_end():
    parts = [SizedShard(SimpleNamespace(name=i, rows=1, probes=()), (i // 2,), 10) for i in range(400)]
    units = [[sized.shard.name for sized in unit] for unit in pack(parts, max_tokens=100, replicas=4)]
    assert [name for unit in units for name in unit] == list(range(400))
    assert all(unit[0] % 2 == len(unit) % 2 == 0 for unit in units)
    assert (len(units[0]), [len(unit) for unit in units[-8:]]) == (10, [2] * 8)
    assert {len(unit) for unit in pack(parts, max_tokens=100, replicas=1)} == {10}


def test_on_a_gpu_items_start_small_and_mix_light_prompts_with_heavy_ones():
    def shards(method, count, rows, tokens):
        return [SizedShard(SimpleNamespace(rows=rows, probes=()), (method, i), tokens) for i in range(count)]

    given = shards("bm25", 200, 8, 50) + shards("random", 1000, 32, 10)
    items = pack(given, max_tokens=600, replicas=1, on_gpu=True)
    assert sorted(sized.prefix for item in items for sized in item) == [sized.prefix for sized in given]
    sizes = [sum(sized.tokens for sized in item) for item in items]
    assert sizes[0] == 10 and max(sizes) == 600
    for item, size in zip(items, sizes, strict=True):
        if size > 500:
            assert 0.3 < sum(sized.tokens for sized in item if sized.prefix[0] == "bm25") / size < 0.7
