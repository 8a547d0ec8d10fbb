"""Speech against the libraries that define its formats and its models' inputs."""

import io
import warnings

import numpy as np
import pytest
import soundfile
from helpers import need, plain, streamed, texts
from speech.sounds import chirp, encoded

import lengthwise as lw

torch, transformers = need("torch"), need("transformers")
WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module", params=[WHISPER, WAV2VEC2])
def processor(request, pretrained):
    pretrained(WHISPER)
    return transformers.AutoProcessor.from_pretrained(request.param)


def collated(processor, sounds, transcripts):
    """As the collators of Hugging Face's own examples do it."""
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    options = {"sampling_rate": 16000, "return_attention_mask": extractor.return_attention_mask}
    rows = [{name: value[0] for name, value in extractor(sound, **options).items()} for sound in sounds]
    is_whisper = "input_features" in rows[0]
    batch = {name: np.stack([row[name] for row in rows]) for name in rows[0]} if is_whisper else extractor.pad(rows)
    labels = tokenizer(transcripts, padding=True, return_tensors="np")
    labels = np.where(labels["attention_mask"], labels["input_ids"], -100)
    return {name: np.asarray(value) for name, value in batch.items()} | {"labels": labels[:, is_whisper:]}


@pytest.mark.parametrize("with_mask", [False, True])
@pytest.mark.parametrize("given", ["char", "name", "processor"])
def test_the_inputs_are_the_processors(processor, write, given, with_mask, monkeypatch):
    monkeypatch.setattr(processor.feature_extractor, "return_attention_mask", with_mask)
    transcripts = ["IT'S A CAT", "HELLO  THERE", "naïve, Q", "A"]
    sounds = [chirp(1.003), chirp(29.99), chirp(30), np.zeros(500)]
    paths = [write(f"{n}.flac", encoded(sound)) for n, sound in enumerate(sounds)]
    tokenizer = {"char": "char", "name": processor.tokenizer.name_or_path, "processor": processor}[given]
    dataset = lw.read_audio(paths, text=lambda fields: transcripts[int(fields["id"])], tokenizer=tokenizer)
    batch = next(iter(lw.Loader(dataset, lw.AudioInputs(processor), batch_size=4, order="sequential")))
    expected = collated(processor, [soundfile.read(path, dtype="float32")[0] for path in paths], transcripts)
    assert batch.keys() == expected.keys() and texts(dataset)[0] == transcripts[0]
    for name, value in batch.items():
        np.testing.assert_allclose(value, expected[name], atol=2e-4, err_msg=name)


def test_the_transcripts_are_the_processors_in_the_datasets_order(processor, data):
    name = processor.tokenizer.name_or_path
    kind = transformers.AutoModelForSpeechSeq2Seq if name == WHISPER else transformers.AutoModelForCTC
    model = kind.from_pretrained(name).eval()

    def transcribed(batch):
        with torch.no_grad():
            ids = model.generate(**batch, language="en") if name == WHISPER else model(**batch).logits.argmax(-1)
        return processor.batch_decode(ids, skip_special_tokens=name == WHISPER)

    dataset = lw.read_audio(data / "librispeech-mini")
    # This wav2vec2 takes no mask, so its output depends on the padding that a row gets.
    size = 4 if name == WHISPER else 1
    loader = lw.Loader(dataset, lw.AudioInputs(name, text=None), batch_size=size, max_seconds=120, output="torch")
    ours = loader.unshuffle([transcribed(batch) for batch in loader])
    sounds = [soundfile.read(next((data / "librispeech-mini").rglob(f"{row['id']}.flac")))[0] for row in dataset]
    assert ours == [transcribed(processor(sound, sampling_rate=16000, return_tensors="pt"))[0] for sound in sounds]
    assert ours[0].strip().upper().startswith("HE HOPED THERE")
    step = next(
        iter(
            lw.Steps(dataset.select([1]).apply("audio", lw.Speed(1, 1.1)), lw.AudioInputs(name), size=1, output="torch")
        )
    )
    assert model(**next(iter(step))).loss.isfinite() and step.targets == (next(iter(step))["labels"] >= 0).sum()


@pytest.mark.filterwarnings("ignore")
def test_the_trainer_takes_the_layout(processor, write, tmp_path):
    name = processor.tokenizer.name_or_path
    kind = transformers.AutoModelForSpeechSeq2Seq if name == WHISPER else transformers.AutoModelForCTC
    paths = [write(f"{n}.flac", encoded(chirp(0.6 + n / 5))) for n in range(4)]
    dataset = lw.read_audio(paths, text=lambda fields: "AB" * (1 + int(fields["id"]))).apply("audio", lw.Speed(1, 1.1))
    options = {
        "max_steps": 2,
        "per_device_train_batch_size": 2,
        "report_to": [],
        "save_strategy": "no",
        "use_cpu": True,
    }
    arguments = transformers.TrainingArguments(tmp_path, **options)
    model = kind.from_pretrained(name, apply_spec_augment=False)
    trainer = need("lengthwise.hf").Trainer(model, arguments, train_dataset=dataset, layout=lw.AudioInputs(processor))
    before = trainer.evaluate(dataset)["eval_loss"]
    trainer.train()
    assert trainer.evaluate(dataset)["eval_loss"] < before


def test_what_a_processor_cannot_take(write, pretrained):
    layout = lw.AudioInputs(pretrained(WHISPER))
    with pytest.raises(ValueError, match="up to 31 s, and Whisper takes 30"):
        lw.Loader(lw.read_audio(path := write("a.flac", encoded(chirp(31)))), layout, batch_size=1)
    with pytest.raises(ValueError, match="sample_rate=16000"):
        lw.Loader(lw.read_audio(path, sample_rate=8000), layout, batch_size=1)
    with pytest.raises(ValueError, match="another tokenizer"):
        lw.Loader(lw.read_audio(path, text=lambda _: "A", tokenizer=WAV2VEC2), layout, batch_size=1)


def test_a_sentencepiece_model(write, tmp_path):
    sentencepiece, model = need("sentencepiece"), io.BytesIO()
    lines = ["the cat sat on the mat", "a hat", "that is that"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=17, minloglevel=2
    )
    own = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    for tokenizer in (write("bpe.model", model.getvalue()), own):
        path = write("a.wav", encoded(chirp(1), "wav"))
        lw.read_audio(path, text=lambda _: lines[0], tokenizer=tokenizer, out=tmp_path / "s", overwrite=True)
        dataset = lw.load(tmp_path / "s")
        assert plain(next(iter(lw.Loader(dataset, lw.Transducer(), batch_size=1))))["targets"] == [own.encode(lines[0])]
        assert texts(dataset) == lines[:1]


def test_a_hugging_face_dataset(tmp_path):
    datasets = need("datasets")
    rows = {"audio": [{"bytes": encoded(chirp(n)), "path": None} for n in (1, 2, 3)], "label": [1, 0, 1]}
    theirs = datasets.Dataset.from_dict(rows).cast_column("audio", datasets.Audio(8000, decode=False))
    theirs = theirs.cast_column("label", datasets.ClassLabel(names=["yes", "no"])).select([2, 1])
    theirs.to_parquet(tmp_path / "a.parquet")
    for dataset in (lw.read_audio(theirs), lw.read_audio(tmp_path / "a.parquet"), lw.from_arrow(theirs)):
        assert dataset.lengths("audio").tolist() == [24000, 16000] and [row["label"] for row in dataset] == [1, 0]
        assert texts(dataset, "label") == ["no", "yes"]


def test_lhotse(write, tmp_path):
    lhotse = need("lhotse")
    warnings.simplefilter("ignore")
    path = write("audio/a.flac", encoded(np.stack([chirp(6), chirp(6, seed=1)], 1)))
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file(path)])
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(f"s{n}", "a", n + 0.7001, 0.6503, n % 2, f"say {n}", speaker=f"p{n}")
        for n in range(4)
    )
    cuts = (
        lhotse.CutSet.from_manifests(recordings, supervisions).trim_to_supervisions(keep_overlapping=False).to_eager()
    )
    recordings.to_file(tmp_path / "x_recordings_dev.jsonl.gz")
    supervisions.to_file(tmp_path / "x_supervisions_dev.jsonl.gz")
    cuts.to_file(tmp_path / "cuts.jsonl")
    for name in ("cuts.jsonl", "x_recordings_dev.jsonl.gz", "x_supervisions_dev.jsonl.gz"):
        dataset = lw.read_audio(tmp_path / name)
        assert texts(dataset) == [cut.supervisions[0].text for cut in cuts] and dataset[3]["speaker"] == "p3"
        assert all(np.array_equal(row["audio"], cut.load_audio()[0]) for row, cut in zip(dataset, cuts, strict=True))
    assert lw.read_audio(tmp_path / "x_recordings_dev.jsonl.gz", text=False).lengths().tolist() == [96000]
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", fields={"recording": "flac"})
    with pytest.raises(ValueError, match="Shar format"):
        lw.read_audio(tmp_path / "shar")
    piped = cuts[0].copy(
        recording=lhotse.utils.fastcopy(cuts[0].recording, sources=[lhotse.AudioSource("command", [0, 1], "true")])
    )
    for cut, message in [
        (cuts[0].mix(cuts[1]), "MixedCut"),
        (cuts[0].perturb_speed(1.1), "changed by 'Speed'"),
        (cuts[0].truncate(duration=0.3), "only a part"),
        (piped, "never run"),
    ]:
        lhotse.CutSet([cuts[2], cut]).to_file(tmp_path / "cuts.jsonl")
        with pytest.raises(ValueError, match=f"line 2: .*{message}"):
            lw.read_audio(tmp_path / "cuts.jsonl")
        assert lw.read_audio(tmp_path / "cuts.jsonl", on_error="skip").left_out == {"bad clips": 1}


def test_transcripts_of_a_streamed_store_go_through_the_processors_tokenizer():
    rows = ({"audio": np.full(400 + n, 0.1, np.float32), "text": "HI THERE " * (1 + n % 5)} for n in range(60))
    local = lw.from_rows(rows, text="text").with_fields({"audio": lw.Field("audio", rate=16000)})
    layout, found = lw.AudioInputs("facebook/wav2vec2-base-960h"), []
    for dataset in (local, streamed(local, 20_000)):
        loader = lw.Loader(dataset, layout, max_tokens=2000)
        labels = loader.unshuffle([batch["labels"] for batch in loader])
        found.append(([each[each != -100].tolist() for each in labels], round(loader.targets_per_batch * len(loader))))
    assert found[0] == found[1]


def test_transcripts_in_a_case_that_the_tokenizer_lacks_are_refused(write, pretrained):
    pretrained(WHISPER)
    path = write("a.flac", encoded(chirp(1)))
    with pytest.raises(ValueError, match="upper"):
        lw.read_audio(path, text=lambda _: "a small cat", tokenizer=WAV2VEC2)
    with pytest.raises(ValueError, match="upper"):
        lw.Loader(lw.read_audio(path, text=lambda _: "a small cat"), lw.AudioInputs(WAV2VEC2), batch_size=1)


def test_effects_transforms_and_budgets_that_are_mixed_up_are_named(write, pretrained):
    speech = lw.read_audio([write(f"{n}.flac", encoded(chirp(n))) for n in (1, 29)])
    whisper = lw.AudioInputs(pretrained(WHISPER))
    for slip, message in [
        (lambda: speech.apply("audio", lw.LogMel(), lw.SpecAugment())[0], "as `transform`"),
        (lambda: lw.Loader(speech, batch_size=1, transform=lw.LogMel()), "dataset.apply"),
        (lambda: lw.Loader(speech, whisper, max_seconds=20), "Every item takes 30 s"),
        (lambda: lw.Loader(speech.apply("audio", lw.Speed(0.9, 1)), whisper, batch_size=1), "slowest `Speed`"),
    ]:
        with pytest.raises(ValueError, match=message):
            slip()
