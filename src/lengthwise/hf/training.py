"""Run a step of any number of batches inside the Trainer's loop, which expects a fixed number.

The loop is given tickets in place of batches, `gradient_accumulation_steps` for each step. It counts, skips and
resumes those as it would batches. The last ticket of a step runs all of that step's real batches.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import torch
from torch.utils.data import DataLoader

from lengthwise.base.aliases import Batch, Foreign
from lengthwise.hf.losses import Mean, own_count, terms
from lengthwise.hf.patching import patched
from lengthwise.hf.sources import Part, Source

Prepare = Callable[[Foreign, Batch], Batch]  # From the model and a batch to what the model gets.


class _Tickets(torch.utils.data.Dataset):
    def __init__(self, rows: int, main_input: str) -> None:
        self.epoch: int | None = None  # The Trainer does not always set that in which it resumes.
        self._rows, self._main_input = rows, main_input

    def __len__(self) -> int:
        """The Trainer reports this as the number of examples."""
        return self._rows

    def __getitem__(self, number: int) -> Batch:
        nothing = torch.zeros(0, 0, dtype=torch.int64)
        return {self._main_input: nothing, "attention_mask": nothing, "ticket": number}


def _only(tickets: list[Batch]) -> Batch:
    return tickets[0]


class _TicketLoader(DataLoader):
    def set_epoch(self, epoch: int) -> None:
        self.dataset.epoch = epoch


class Training:
    def __init__(self, trainer: Foreign, source: Source, mean: Mean, prepare: Prepare) -> None:
        self._trainer, self._source, self._mean, self._prepare = trainer, source, mean, prepare
        self._accumulation = trainer.args.gradient_accumulation_steps
        self._main_input = getattr(trainer.model, "main_input_name", "input_ids")
        self._tickets = _Tickets(len(source.dataset), self._main_input)
        self._steps: Iterator[Iterator[Part]] = iter(())
        self._next = -1, -1  # The epoch and the step that `_steps` gives next.

    def loader(self) -> DataLoader:
        numbers = range(len(self._source) * self._accumulation)
        return _TicketLoader(self._tickets, sampler=numbers, collate_fn=_only, generator=torch.Generator())

    def run(self, training_step: Callable[..., torch.Tensor], model: Foreign, ticket: Batch) -> torch.Tensor:
        """Gives this rank's share of the step's loss."""
        trainer = self._trainer
        total = torch.zeros((), device=trainer.args.device)
        step, number = divmod(ticket["ticket"], self._accumulation)
        if number + 1 < self._accumulation:
            return total
        if self._tickets.epoch is None:
            self._tickets.epoch = trainer.state.global_step // len(self._source)
        parts = self._parts(self._tickets.epoch, step)
        counts = [terms(part.batch, self._mean) if len(part.rows) else 0 for part in parts]
        syncs_each = trainer.accelerator.gradient_state.plugin_kwargs.get("sync_each_batch", False)
        for part, count, share in zip(parts, counts, self._shares(parts, counts)):
            batch = self._prepare(model, part.batch)
            with (
                nullcontext() if part is parts[-1] or syncs_each else trainer.accelerator.no_sync(model),
                patched(
                    trainer, compute_loss=_scaled(trainer.compute_loss, share), current_gradient_accumulation_steps=1
                ),
                patched(trainer.args, average_tokens_across_devices=False),
            ):
                total += training_step(model, batch, own_count(trainer, batch, count))
        return total

    def _parts(self, epoch: int, step: int) -> list[Part]:
        if self._next != (epoch, step):
            self._note_ranks(is_resuming=step > 0)
            self._steps = self._source.steps(epoch, step)
        self._next = epoch, step + 1
        return list(next(self._steps))

    def _note_ranks(self, is_resuming: bool) -> None:
        """The Trainer resumes by counting steps, and those of a streamed store differ with the number of ranks."""
        saved, ranks = self._trainer.state.stateful_callbacks, self._source.planned_ranks  # Checkpoints hold this.
        before = saved.pop("lengthwise", {"ranks": 1})["ranks"]
        if is_resuming and before != ranks:
            raise ValueError(
                f"This checkpoint is from the middle of an epoch whose rows were shared out for {before} process(es), "
                f"and now they are for {ranks}, so some would be repeated and some left out. Resume a streamed store "
                "on as many processes as before, or from the end of an epoch."
            )
        if ranks > 1:
            saved["lengthwise"] = {"ranks": ranks}

    def _shares(self, parts: list[Part], counts: list[int]) -> list[float]:
        """The weight of each batch's loss. This also keeps the Trainer's tallies, which only see the tickets."""
        trainer, args = self._trainer, self._trainer.args
        inputs = [part.batch for part in parts if len(part.rows) and self._main_input in part.batch]
        if args.include_num_input_tokens_seen == "non_padding" and all("attention_mask" in each for each in inputs):
            tokens = sum(int(each["attention_mask"].sum()) for each in inputs)
        else:
            tokens = sum(each[self._main_input].numel() for each in inputs)
        if inputs:  # This counts the model's weights, which takes too long to do for each batch.
            places = sum(each[self._main_input].numel() for each in inputs)
            trainer.current_flos += float(
                trainer.floating_point_ops({self._main_input: torch.empty(places, device="meta")})
            )
        totals = [sum(counts), tokens]
        if args.world_size > 1:
            totals = trainer.accelerator.reduce(torch.tensor(totals, device=args.device), "sum").tolist()
        if args.include_num_input_tokens_seen not in ("no", False):
            trainer.state.num_input_tokens_seen += totals[1]
        if self._mean == "none":  # The stock Trainer averages such sums over its batches.
            return [bool(count) / self._accumulation for count in counts]
        return [count * args.world_size / max(totals[0], 1) for count in counts]


def _scaled(compute_loss: Callable[..., Foreign], share: float) -> Callable[..., Foreign]:
    def scale(loss: torch.Tensor) -> torch.Tensor:
        return loss * share if share else loss.nan_to_num() * 0  # The mean of no terms is NaN.

    def scaled_loss(*args: object, **options: object) -> Foreign:
        found = compute_loss(*args, **options)
        return (scale(found[0]), *found[1:]) if isinstance(found, tuple) else scale(found)

    return scaled_loss
