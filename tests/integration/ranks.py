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


def with_labels(batch, rng):
    mask = np.arange(batch["x"].shape[1]) < batch["x_lengths"][:, None]
    return {"input_ids": batch["x"], "attention_mask": mask, "labels": np.where(mask, batch["x"], -100)}


def hugging_face(folder, packed=True, resume=False, note=None):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=203, **sizes))
    note = note or (lambda ids, epoch: log(folder, ids, epoch))
    model.register_forward_pre_hook(
        lambda _, args, batch: note(batch["input_ids"], int(trainer.state.epoch)), with_kwargs=True
    )
    if packed:
        loader = lw.Loader(DATASET, lw.Packed("x", 64), batch_size=2, output="torch")
    else:
        loader = lw.Loader(DATASET, lw.Padded("x"), max_tokens=128, transform=with_labels, output="torch")

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return loader

        def get_resumed_dataloader(self, loader, steps):
            loader.set_epoch(int(self.state.epoch), steps)
            return loader

    options = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_steps": 7, "num_train_epochs": 2}
    trainer = Trainer(model, transformers.TrainingArguments(folder / "out", **options))
    trainer.train(resume_from_checkpoint=resume)
    return model


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    dist.barrier()
    os._exit(0)  # gloo's threads now and then abort the interpreter as it shuts down
