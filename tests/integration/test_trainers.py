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
@pytest.mark.parametrize(("job", "library"), [("lightning", "lightning"), ("accelerate", "accelerate")])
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


@linux_only
@pytest.mark.parametrize("processes", [1, 2])
def test_a_batch_sampler_resumes_under_accelerate(tmp_path, processes):
    need("accelerate")
    done = torchrun(processes, "accelerate_resumed", tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("steps_in", [0, 4])
def test_a_batch_sampler_resumes_under_lightning(tmp_path, workers, steps_in):
    checkpoints = need("lightning.pytorch.callbacks")

    def fit(**options):
        sampler, seen = lw.BatchSampler(ranks.LENGTHS, max_tokens=300), []
        rows = torch.utils.data.DataLoader(
            [{"x": row} for row in range(200)], batch_sampler=sampler, num_workers=workers
        )
        model = ranks.lightning_model(lambda ids, epoch: seen.append(ids.tolist()))
        model.on_load_checkpoint = lambda saved: sampler.set_epoch(*divmod(saved["global_step"], len(sampler)))
        saving = checkpoints.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        ranks.lightning_trainer(tmp_path, max_epochs=4, callbacks=[saving]).fit(model, rows, **options)
        return seen

    whole = fit()
    stop = len(whole) // 2 + steps_in
    assert fit(ckpt_path=tmp_path / f"step={stop}.ckpt") == whole[stop:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("option", ["limit_val_batches", "overfit_batches"])
def test_a_sequential_loader_gives_lightning_the_same_rows_in_each_pass(tmp_path, option):
    need("lightning")
    trained, validated = [], []
    model = ranks.lightning_model(lambda ids, epoch: trained.append(ids.tolist()))
    model.validation_step = lambda batch: validated.append(batch["x"].tolist())
    loaders = [lw.Loader(ranks.DATASET, max_tokens=300, order="sequential", output="torch") for _ in range(2)]
    ranks.lightning_trainer(tmp_path, max_epochs=3, num_sanity_val_steps=0, **{option: 2}).fit(model, *loaders)
    assert validated == 3 * validated[:2] and (option != "overfit_batches" or trained == validated)


def test_lightning_moves_the_batches_of_a_step():
    move = need("lightning.fabric.utilities").move_data_to_device
    rows = lw.from_rows([{"x": [5] * length, "name": "a"} for length in (1, 90)])
    step = next(iter(lw.Steps(rows, lw.Padded("x"), size=2, keep="name", output="torch")))
    moved = move(step, torch.device("meta"))
    assert [(batch["x"].device.type, batch["name"]) for batch in moved] == [("meta", ["a"])] * 2
    assert moved.target_shares == step.target_shares
