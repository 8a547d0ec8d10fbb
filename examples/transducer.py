"""Train a small RNN transducer to spell spoken digits: python transducer.py RECORDINGS [EPOCHS]

RECORDINGS holds the Free Spoken Digit Dataset, whose files are named like 7_jackson_32.wav. This needs torchaudio.
"""

import sys
import tempfile

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchaudio.functional import rnnt_loss

import lengthwise as lw

if not sys.argv[1:]:
    sys.exit(__doc__)

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
MELS, WIDTH, BLANK = 40, 128, 0

epochs = int(sys.argv[2]) if sys.argv[2:] else 15
folder = tempfile.TemporaryDirectory()
speech = lw.read_audio(
    sys.argv[1], pattern="{digit}_{speaker}_{take}", text=lambda fields: WORDS[int(fields["digit"])], out=folder.name
)
vocab = speech.vocab("text")
train, test = speech.split(0.875, seed=0, group="take")
features = lw.LogMel(n_mels=MELS, sample_rate=8000, hop_length=160, normalize=True)
train = train.apply("audio", lw.Speed(0.9, 1.0, 1.1), features)  # The store holds the files' own bytes.
test = test.apply("audio", features)
normalize = lw.Normalize(train, "audio")
layout = lw.Transducer("audio", "text", blank=BLANK)
augment = lw.SpecAugment("audio", freq_width=6, time_masks=1)
loader = lw.Loader(train, layout, max_seconds=16, transform=[normalize, augment], output="torch")

torch.manual_seed(0)
encoder = nn.LSTM(MELS, WIDTH // 2, 2, batch_first=True, bidirectional=True)
embed, predictor = nn.Embedding(len(vocab), WIDTH), nn.LSTM(WIDTH, WIDTH, batch_first=True)
joiner = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, len(vocab)))
model = nn.ModuleList([encoder, embed, predictor, joiner])
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=epochs * len(loader))


def encode(batch):  # (B, T, WIDTH)
    packed = pack_padded_sequence(batch["audio"], batch["host_audio_lengths"], batch_first=True)
    return pad_packed_sequence(encoder(packed)[0], batch_first=True)[0]


def greedy(frames):
    ids = []
    predicted, state = predictor(embed(torch.tensor([[BLANK]])))
    for frame in frames:
        while len(ids) < 20 and (best := joiner(frame + predicted[0, 0]).argmax().item()) != BLANK:
            ids.append(best)
            predicted, state = predictor(embed(torch.tensor([[best]])), state)
    return vocab.decode(ids)


for epoch in range(epochs):
    total = 0
    for batch in loader:
        predicted = predictor(embed(batch["predictor_inputs"]))[0]  # (B, U + 1, WIDTH)
        logits = joiner(encode(batch)[:, :, None] + predicted[:, None])  # (B, T, U + 1, V)
        loss = rnnt_loss(
            logits, batch["targets"], batch["audio_lengths"], batch["target_lengths"], BLANK, reduction="sum"
        )
        optimizer.zero_grad()
        (loss / loader.rows_per_batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        schedule.step()
        total += loss.item()
    print(f"epoch {epoch + 1}: loss {total / len(train):.3f}")

right = 0
with torch.no_grad():
    for batch in lw.Loader(test, layout, max_seconds=160, transform=normalize, output="torch"):
        for frames, length, text in zip(encode(batch), batch["host_audio_lengths"], vocab.decode(batch["targets"])):
            right += greedy(frames[:length]) == text
print(f"exact transcripts on {len(test)} held-out clips: {right / len(test):.1%}")
