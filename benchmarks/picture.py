"""Draw one optimizer step before and after it is cut: python -m benchmarks.picture docs/padding.png"""

import sys

import numpy as np
from matplotlib.figure import Figure

import lengthwise as lw
from benchmarks import inputs

lengths = inputs.rng().lognormal(5, 0.8, 32).clip(16, 1024).astype(int)
shuffled = np.split(lengths, 4)
(step,) = lw.Steps(inputs.of_lengths(lengths), size=32, batch_size=8, batch_price=48)
ours = [batch["a_lengths"] for batch in step]

picture = Figure(figsize=(9, 3.4), layout="constrained")
panels = picture.subplots(1, 2, sharex=True, sharey=True)
for axes, title, batches in zip(panels, ["32 shuffled rows in 4 batches", "The same rows, cut"], [shuffled, ours]):
    top = 0
    for batch in batches:
        places = top + np.arange(len(batch))
        padding = axes.barh(places, batch.max(), 0.9, color="#d9d9d9")
        tokens = axes.barh(places, batch, 0.9, color="#2f6db5")
        top += len(batch) + 1
    computed = sum(len(batch) * batch.max() for batch in batches)
    axes.set(title=f"{title}: {1 - lengths.sum() / computed:.0%} padding", xlabel="tokens", yticks=[])
    axes.spines[["top", "right", "left"]].set_visible(False)
panels[0].invert_yaxis()
panels[1].legend([tokens, padding], ["tokens", "padding"], frameon=False, loc="lower right")
picture.savefig(sys.argv[1], dpi=110)
