import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from agentgym_train.data.tree import TokenTree, pack_sequences
from agentgym_train.model.attention.blocks import Blocks
from agentgym_train.model.attention.plan import Plan
from agentgym_train.model.attention.runs import take_missing

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=10)


def prefixes(sequences):
    return {tuple(sequence[:end]) for sequence in sequences for end in range(1, len(sequence) + 1)}


@given(SEQUENCES)
def test_a_tree_has_one_node_for_each_prefix_and_never_moves_one(sequences):
    tree = TokenTree()
    paths = [tree.add(sequence) for sequence in sequences]
    assert len(tree) == len(prefixes(sequences))
    for sequence, path in zip(sequences, paths, strict=True):
        assert [tree.tokens[node] for node in path] == sequence
        assert tree.path(path[-1]).tolist() == tree.add(sequence).tolist() == path.tolist()


@given(SEQUENCES, st.integers(0, 40))
def test_packs_hold_each_sequence_once_within_the_budget(sequences, budget):
    packs = list(pack_sequences(sequences, budget))
    assert sorted(index for pack in packs for index in pack.paths) == list(range(len(sequences)))
    for pack in packs:
        assert len(pack.tree) <= budget or len(pack.leaves) == 1
        assert len(pack.tree) == len(prefixes([sequences[leaf] for leaf in pack.leaves]))
        for index, path in pack.paths.items():
            assert [pack.tree.tokens[node] for node in path] == sequences[index]
    assert len(packs) == 1 or len(prefixes(sequences)) > budget


@given(SEQUENCES, st.sampled_from([None, 1, 3]), st.integers(0, 3), st.integers(1, 400))
def test_a_node_sees_exactly_its_ancestors_within_the_window(sequences, window, cached, scale):
    tree = TokenTree()
    paths = [tree.add([token for token in s for _ in range(1 + scale // 20)]) for s in sequences]
    computed = np.zeros(len(tree), dtype=bool)
    computed[paths[0][:cached]] = True
    missing = np.flatnonzero(~computed).tolist()
    runs = take_missing(sorted(paths, key=lambda path: path.tobytes()), computed)
    assert computed.all()
    if not runs:
        return
    plan = Plan(runs, torch.device("cpu"))
    assert sorted(plan.nodes) == missing
    queries = iter(zip(plan.nodes, plan.positions.tolist(), strict=True))
    for block in Blocks(runs, plan.device).blocks:
        for last_keys in block.visible(window):
            node, position = next(queries)
            ancestors = tree.path(node).tolist()
            assert position == len(ancestors) - 1
            visible = np.pad(last_keys, (block.keys - len(last_keys), 0), constant_values=True)
            seen = np.concatenate(block.key_nodes)[visible]
            assert sorted(seen) == ancestors[-(window or len(ancestors)) :]


def test_attention_over_unrelated_sequences_grows_with_their_number_not_its_square():
    def pairs(count):
        (pack,) = pack_sequences([[index] * 300 for index in range(count)], budget=10**6)
        (part,) = Plan.of_pack(pack, torch.device("cpu"), flex=False).parts
        return sum(block.queries * block.keys for block in part.blocks)

    assert pairs(20) <= 10 * pairs(2)
