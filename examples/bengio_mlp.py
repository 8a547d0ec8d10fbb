"""Train the fixed-context model of Bengio et al. (2003) on a list of names: python bengio_mlp.py NAMES [EPOCHS]

NAMES is a text file, or a store that `lengthwise prepare text` made.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import lengthwise as lw

if not sys.argv[1:]:
    sys.exit(__doc__)

CONTEXT = 8

path, epochs = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10
names = lw.load(path) if path.is_dir() else lw.read_text(path)
vocab = names.vocab("text")
train, val = names.split(0.9, seed=0, group="text")  # a repeated name stays on one side
loader = lw.Loader(train, lw.Context("text", CONTEXT), batch_size=1024, output="torch")

torch.manual_seed(0)
model = nn.Sequential(
    nn.Embedding(len(vocab), 32), nn.Flatten(), nn.Linear(CONTEXT * 32, 500), nn.GELU(), nn.Linear(500, len(vocab))
)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.2)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * len(loader))


def summed_loss(batch):
    return F.cross_entropy(model(batch["inputs"]), batch["targets"], reduction="sum")


for epoch in range(epochs):
    for batch in loader:
        optimizer.zero_grad()
        (summed_loss(batch) / loader.targets_per_batch).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        held_out = lw.Loader(val, lw.Context("text", CONTEXT), batch_size=8192, output="torch")
        loss = sum(map(summed_loss, held_out)) / (held_out.targets_per_batch * len(held_out))
    print(f"epoch {epoch + 1}: validation loss {loss:.3f}")

for _ in range(10):
    ids = [vocab.bos_id] * CONTEXT
    while ids[-1] != vocab.eos_id and len(ids) < 60:
        ids.append(torch.multinomial(model(torch.tensor([ids[-CONTEXT:]]))[0].softmax(0), 1).item())
    print(repr(vocab.decode(ids)))
