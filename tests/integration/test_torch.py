"""The real losses, models and feature libraries."""

import numpy as np
import pytest
import soundfile
from helpers import contents, need, numbered

import lengthwise as lw

torch = need("torch")


def speech(shapes):
    random = np.random.default_rng(0)
    return lw.from_rows(
        {"audio": random.random((t, 4), np.float32), "text": random.integers(1, 5, u)} for t, u in shapes
    )


@pytest.mark.parametrize("shapes", [[(3, 1), (5, 2)], [(4, 0), (2, 3)], [(2, 0)]])
def test_the_rnnt_loss_takes_batches_as_they_are(shapes):
    rnnt_loss, pack = need("torchaudio").functional.rnnt_loss, torch.nn.utils.rnn.pack_padded_sequence
    torch.manual_seed(0)
    encode, predict = torch.nn.Linear(4, 5), torch.nn.Embedding(5, 5)

    def losses(batch):
        assert len(pack(batch["audio"], batch["host_audio_lengths"], True).data) == batch["audio_lengths"].sum()
        pack(batch["predictor_inputs"], batch["host_predictor_lengths"], True, enforce_sorted=False)
        logits = encode(batch["audio"])[:, :, None] + predict(batch["predictor_inputs"])[:, None]
        return rnnt_loss(
            logits, batch["targets"], batch["audio_lengths"], batch["target_lengths"], 0, reduction="none"
        ).tolist()

    together, alone = (
        sorted(
            loss
            for batch in lw.Loader(speech(shapes), lw.Transducer(), batch_size=size, output="torch")
            for loss in losses(batch)
        )
        for size in (2, 1)
    )
    assert together == pytest.approx(alone, rel=1e-5) and 0 < min(together) <= max(together) < 99


def test_ctc_is_finite_exactly_on_the_rows_that_fit():
    dataset = speech([(t, u) for t in range(1, 9) for u in range(7)])
    batch = next(iter(lw.Loader(dataset, batch_size=99, order="sequential", output="torch")))
    scores = torch.nn.Linear(4, 5)(batch["audio"]).log_softmax(2).transpose(0, 1)
    loss = torch.nn.CTCLoss(reduction="none")(scores, batch["text"], batch["audio_lengths"], batch["text_lengths"])
    assert loss.isfinite().tolist() == lw.fits_ctc(dataset).tolist() and not loss.isfinite().all()


def test_a_packed_row_gets_the_logits_that_it_gets_alone():
    transformers = need("transformers")
    config = transformers.LlamaConfig(
        vocab_size=9,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    model, rows = transformers.LlamaForCausalLM(config).eval(), [[1, 2, 3], [4, 5], [6, 7, 8, 3, 3]]
    batch = next(
        iter(
            lw.Loader(
                lw.from_rows({"x": row} for row in rows),
                lw.Packed("x", 6),
                batch_size=2,
                order="sequential",
                output="torch",
            )
        )
    )
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0, 1, 0], [0, 1, 2, 3, 4, 0]]
    packed = model(**batch, use_cache=False)
    alone = [model(torch.tensor([row]), labels=torch.tensor([row])) for row in rows]
    assert torch.allclose(packed.logits[:, :5].flatten(0, 1), torch.cat([each.logits[0] for each in alone]), atol=1e-4)
    assert torch.isclose(packed.loss * 7, sum(each.loss * (len(row) - 1) for each, row in zip(alone, rows)))


def theirs(style, samples):
    tensor = torch.from_numpy(samples)
    if style == "torchaudio":
        return (
            need("torchaudio")
            .transforms.MelSpectrogram(16000, 400, hop_length=160, n_mels=80)(tensor)
            .clamp(1e-10)
            .log()
            .T
        )
    if style == "kaldi":
        return need("torchaudio").compliance.kaldi.fbank(tensor[None], num_mel_bins=80)
    if style == "whisper":
        return (
            need("transformers")
            .WhisperFeatureExtractor()(samples, sampling_rate=16000, padding=False)
            .input_features[0]
            .T
        )
    power = need("librosa").feature.melspectrogram(y=samples, sr=16000, n_fft=400, hop_length=160, n_mels=80)
    return np.log(power.clip(1e-10)).T


@pytest.mark.parametrize("style", ["torchaudio", "whisper", "kaldi", "librosa"])
def test_log_mel_equals_its_library_on_real_speech(data, style):
    for path in [*(data / "librispeech-mini").rglob("*.flac"), *(data / "nemo-an4").rglob("an4*.wav")]:
        for cut in (None, -1, -159):
            samples = soundfile.read(path, dtype="float32")[0][:cut]
            ours, expected = lw.LogMel(style)(samples), np.asarray(theirs(style, samples))
            assert ours.shape == expected.shape and np.abs(ours - expected).max() < 1e-3


def test_the_sampler_drives_a_data_loader():
    lengths = list(range(1, 60))
    sampler = lw.BatchSampler(lengths, max_tokens=100)
    loader = torch.utils.data.DataLoader(lengths, batch_sampler=sampler, num_workers=1, collate_fn=list)
    first, second = list(loader), list(loader)
    assert sorted(row for batch in first for row in batch) == lengths and len(first) == len(loader) and first != second
    assert max(len(batch) * max(batch) for batch in first) <= 100


def test_tensors_share_the_batchs_memory():
    addresses = []
    loader = lw.Loader(
        numbered([3]), batch_size=1, output="torch", transform=lambda b, _: addresses.append(b["x"].ctypes.data) or b
    )
    assert [batch["x"].data_ptr() for batch in loader] == addresses
    flipped = lw.Loader(
        lw.from_rows([{"x": torch.arange(3)}]),
        batch_size=1,
        output="torch",
        transform=lambda b, _: {"x": b["x"][:, ::-1]},
    )
    assert contents(flipped) == [{"x": [[2, 1, 0]]}]


def test_an_absent_device():
    with pytest.raises(ValueError, match="device='cuda:99' is not available"):
        lw.Loader(numbered([3]), batch_size=1, output="torch", device="cuda:99")
