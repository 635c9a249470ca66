"""Training data, hand-made forests and awkward rows."""

import numpy as np

from rankloop.ranking.forest import Forest
from rankloop.ranking.forest.nodes import ARRAYS, LEAF, Nodes

TEXT, CATEGORIES = 4, 40
TINY = np.float32(1e-35)
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1e-20, -1e-20, 3.4028235e38]
AWKWARD += [s * v for s in (1, -1) for v in (TINY, np.nextafter(TINY, 1), np.nextafter(TINY, 0))]


def training_rows(seed, rows=600):
    """Columns: smooth, with gaps, mostly zero, a few levels, and a category with blanks."""
    random = np.random.default_rng(seed)
    block = random.normal(size=(rows, 5)).astype(np.float32)
    block[random.random(rows) < 0.2, 1] = np.nan
    block[random.random(rows) < 0.6, 2] = 0
    block[:, 3] = random.integers(-2, 3, rows)
    block[:, TEXT] = random.integers(0, CATEGORIES, rows)
    target = np.sin(3 * block[:, 0]) + np.nan_to_num(block[:, 1], nan=3) + block[:, 3] / 2
    target += 2 * (block[:, 2] == 0) + block[:, 2]
    target += random.normal(size=CATEGORIES)[block[:, TEXT].astype(int)]
    blank = random.random(rows) < 0.1
    block[blank, TEXT] = np.nan
    return block, target + blank + random.normal(size=rows) / 4


def awkward_rows(forest, seed, rows=500, infinities=True):
    """Rows whose cells lie on the forest's cuts, one float to either side, or at the extremes."""
    random = np.random.default_rng(seed)
    block, _ = training_rows(seed + 1, rows)
    owners = np.repeat(forest.nodes.feature, forest.nodes.cut_counts)
    for column in range(TEXT):
        cuts = forest.nodes.cuts[owners == column]
        with np.errstate(over="ignore"):
            near = np.r_[cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), 0]
        for pool, share in ((near, 0.5), (AWKWARD, 0.2)):
            chosen = random.random(rows) < share
            block[chosen, column] = random.choice(pool, chosen.sum())
    block[random.random(rows) < 0.1, TEXT] = CATEGORIES + 30
    return block if infinities else np.clip(block, -1e35, 1e35)


def random_trees(seed, count=6, depth=5):
    """Each is a leaf's value, or (feature, cuts, missing_right, left, right)."""
    random = np.random.default_rng(seed)
    levels = np.float32([*random.normal(size=8), 0, TINY, -TINY, 1e-20, 3e-7, -1, np.inf])
    codes = np.arange(CATEGORIES, dtype=np.float32)

    def grow(depth):
        if depth == 0 or random.random() < 0.15:
            return random.normal()
        feature = random.integers(5)
        if feature == TEXT:
            edges = random.choice(codes, random.choice([2, 4]), replace=False)
            cuts = np.nextafter(edges, -np.inf)
        else:
            cuts = random.choice(levels, random.choice([1, 1, 1, 3]), replace=False)
        return feature, sorted(cuts), random.random() < 0.5, grow(depth - 1), grow(depth - 1)

    return [grow(depth) for _ in range(count)]


def forest_of(trees, bias=0.0):
    arrays = {name: [] for name in ARRAYS}
    waiting = trees[::-1]
    while waiting:
        node = waiting.pop()
        feature, cuts, missing_right = node[:3] if isinstance(node, tuple) else (LEAF, [], False)
        arrays["feature"].append(feature)
        arrays["missing_right"].append(missing_right)
        arrays["cut_counts"].append(len(cuts))
        arrays["cuts"] += cuts
        if feature == LEAF:
            arrays["values"].append(node)
        else:
            waiting += [node[4], node[3]]
    return Forest(Nodes(**{name: np.array(arrays[name], ARRAYS[name]) for name in ARRAYS}), bias)


def score_by_hand(trees, row, total=0.0):
    for node in trees:
        while isinstance(node, tuple):
            feature, cuts, missing_right, left, right = node
            odd = sum(cut < row[feature] for cut in cuts) % 2
            node = right if (missing_right if np.isnan(row[feature]) else odd) else left
        total += node
    return total
