"""Train a GRU on a list of names, and print new ones: python char_model.py NAMES [EPOCHS]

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

path, epochs = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10
names = lw.load(path) if path.is_dir() else lw.read_text(path)
vocab = names.vocab("text")
train, val = names.split(0.9, seed=0, group="text")  # a repeated name stays on one side
loader = lw.Loader(train, lw.NextToken("text"), max_tokens=2048, output="torch")

torch.manual_seed(0)
embed, gru = nn.Embedding(len(vocab), 32), nn.GRU(32, 192, batch_first=True)
head = nn.Linear(192, len(vocab))
optimizer = torch.optim.AdamW(nn.ModuleList([embed, gru, head]).parameters(), weight_decay=0.1)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * len(loader))


def summed_loss(batch):
    logits = head(gru(embed(batch["inputs"]))[0])  # (B, T, V)
    return F.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten(), reduction="sum")


for epoch in range(epochs):
    for batch in loader:
        optimizer.zero_grad()
        (summed_loss(batch) / loader.targets_per_batch).backward()  # every character weighs the same
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        held_out = lw.Loader(val, lw.NextToken("text"), max_tokens=8192, output="torch")
        loss = sum(map(summed_loss, held_out)) / (held_out.targets_per_batch * len(held_out))
    print(f"epoch {epoch + 1}: validation loss {loss:.3f}")

for _ in range(10):
    ids, state = [vocab.bos_id], None
    while ids[-1] != vocab.eos_id and len(ids) < 60:
        output, state = gru(embed(torch.tensor([ids[-1:]])), state)
        ids.append(torch.multinomial(head(output[0, 0]).softmax(0), 1).item())
    print(repr(vocab.decode(ids)))
