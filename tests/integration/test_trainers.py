import json
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import contents, linux_only, need, run_ranks

import lengthwise as lw

torch = need("torch")
ranks = need("integration.ranks")
EVERY_ROW = list(range(200))


def torchrun(processes, job, folder):
    return run_ranks(processes, ranks.__file__, job, folder)


def logged(folder: Path):
    """The batches of each epoch and rank."""
    found = defaultdict(lambda: defaultdict(list))
    for file in folder.glob("*.jsonl"):
        for epoch, rank, rows in map(json.loads, file.read_text().splitlines()):
            found[epoch][rank].append(rows)
    return found


def rows_of(shares):
    return sorted(row for share in shares.values() for batch in share for row in batch)


@linux_only
def test_two_ranks_are_killed_and_three_finish_the_epoch(tmp_path):
    assert torchrun(2, "killed", tmp_path).returncode
    assert [len(share) for share in logged(tmp_path)[0].values()] == [7, 7]
    done = torchrun(3, "killed", tmp_path)
    assert done.returncode == 0, done.stderr
    assert rows_of(logged(tmp_path)[0]) == EVERY_ROW and len(logged(tmp_path)[0]) == 3


@linux_only
@pytest.mark.parametrize(
    ("job", "library"), [("lightning", "lightning"), ("accelerate", "accelerate"), ("hugging_face", "transformers")]
)
def test_two_processes_split_nothing_twice(tmp_path, job, library):
    need(library)
    done = torchrun(2, job, tmp_path)
    assert done.returncode == 0, done.stderr
    epochs = logged(tmp_path)
    assert sorted(epochs) == [0, 1]
    for shares in epochs.values():
        assert rows_of(shares) == EVERY_ROW and len(shares["0"]) == len(shares["1"])
        assert job != "accelerate" or len(shares["0"]) == 4


def loader():
    return lw.Loader(ranks.DATASET, max_tokens=300, output="torch", threads=2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("where", ["mid-epoch", "last batch", "epoch end"])
def test_lightning_sees_every_row_validates_and_resumes_exactly(tmp_path, where):
    checkpoints = need("lightning.pytorch.callbacks")
    steps, seen = len(loader()), []
    stop = steps + 4 if where == "mid-epoch" else 2 * steps
    saving = checkpoints.ModelCheckpoint(
        tmp_path, "{step}", save_top_k=-1, every_n_train_steps=None if where == "epoch end" else stop
    )
    model = ranks.lightning_model(lambda ids, epoch: seen.append(ids.tolist()))
    ranks.lightning_trainer(tmp_path, max_epochs=3, callbacks=[saving]).fit(model, loader(), loader())
    alone = loader()
    whole = [batch["x"] for _ in range(3) for batch in contents(alone)]
    assert seen == whole and sum(rows for sanity, rows in model.validated if not sanity) == 3 * 200
    seen.clear()
    ranks.lightning_trainer(tmp_path, max_epochs=3).fit(
        model, loader(), loader(), ckpt_path=tmp_path / f"step={stop}.ckpt"
    )
    assert seen == whole[stop:]


@pytest.mark.parametrize("packed", [True, False])
def test_the_hugging_face_trainer_trains_and_resumes(tmp_path, packed):
    need("transformers")
    whole, rest = [], []
    model = ranks.hugging_face(tmp_path, packed, note=lambda ids, epoch: whole.append(ids.tolist()))
    tokens = sorted(id - 3 for batch in whole for row in batch for id in row if id)
    assert tokens == [row for row, length in enumerate(ranks.LENGTHS) for _ in range(2 * length)] and len(whole) > 35
    resumed = ranks.hugging_face(
        tmp_path, packed, tmp_path / "out/checkpoint-35", lambda ids, epoch: rest.append(ids.tolist())
    )
    assert rest == whole[35:] and torch.allclose(model.lm_head.weight, resumed.lm_head.weight)
