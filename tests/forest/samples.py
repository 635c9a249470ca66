"""Training data and awkward rows for the forest's tests."""

import numpy as np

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
