"""Training jobs that run under torchrun, and log the rows that each rank sees: ranks.py JOB FOLDER"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import lengthwise as lw

LENGTHS = np.random.default_rng(0).integers(1, 30, 200)
DATASET = lw.from_rows({"x": np.full(length, row + 3)} for row, length in enumerate(LENGTHS))


def log(folder, ids, epoch=0):
    with (folder / f"{os.getpid()}.jsonl").open("a") as file:
        print(json.dumps([epoch, os.environ.get("RANK", "0"), sorted(set((ids[ids > 2] - 3).tolist()))]), file=file)


def killed(folder):
    loader = lw.Loader(DATASET, max_tokens=100, threads=2)  # before the process group exists
    dist.init_process_group("gloo")
    state = folder / "state.json"
    resumed = state.exists()
    if resumed:
        loader.load_state_dict(json.loads(state.read_text()))
    for step, batch in enumerate(loader):
        log(folder, batch["x"])
        if dist.get_rank() == 0 and not resumed:
            state.write_text(json.dumps(loader.state_dict()))
        dist.barrier()  # would hang if the ranks had different numbers of steps
        if step == 6 and not resumed:
            os.kill(os.getpid(), signal.SIGKILL)


def lightning_model(note):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.embed, self.validated = torch.nn.Embedding(203, 1), []

        def training_step(self, batch):
            note(batch["x"], self.current_epoch)
            return self.embed(batch["x"]).square().mean()

        def validation_step(self, batch):
            self.validated.append((self.trainer.sanity_checking, len(batch["x"])))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Model()


def lightning_trainer(folder, **options):
    import lightning

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet | options)


def lightning(folder):
    model = lightning_model(lambda ids, epoch: log(folder, ids, epoch))
    lightning_trainer(folder, devices=2, strategy="ddp", max_epochs=2).fit(
        model, lw.Loader(DATASET, max_tokens=100, output="torch")
    )


def accelerate(folder):
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(even_batches=False))
    loader = accelerator.prepare(lw.Loader(DATASET, batch_size=25, output="torch"))
    for batch in loader:
        log(folder, batch["x"], 0)
    sampler = lw.BatchSampler(LENGTHS, batch_size=25, all_ranks=True)
    for batch in accelerator.prepare(torch.utils.data.DataLoader(torch.arange(200) + 3, batch_sampler=sampler)):
        log(folder, batch, 1)


def accelerate_resumed(folder):
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(even_batches=False))

    def epochs(count, workers=0, position=None):
        sampler = lw.BatchSampler(LENGTHS, max_tokens=300, all_ranks=True)
        loader = accelerator.prepare(
            torch.utils.data.DataLoader(range(200), batch_sampler=sampler, num_workers=workers)
        )
        if position:
            sampler.set_epoch(*position)
        return [[batch.tolist() for batch in loader] for _ in range(count)]

    whole = epochs(4)
    assert whole[0] != whole[1]
    for workers, epoch, step in [(0, 2, 3), (1, 2, 3), (0, 0, 3), (0, 1, 0)]:
        assert epochs(4 - epoch, workers, (epoch, step)) == [whole[epoch][step:], *whole[epoch + 1 :]]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    if dist.is_initialized():
        dist.barrier()
    os._exit(0)  # gloo's threads now and then abort the interpreter as it shuts down
