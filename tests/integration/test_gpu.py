import os

import numpy as np
import pytest
from helpers import contents, need, numbered, python

import lengthwise as lw

torch = need("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    "layout", [lw.Padded(), lw.Transducer("x", "y"), lw.Windows("x", 2), lw.Packed("x", 64, boundaries=True)]
)
@pytest.mark.parametrize("transform", [None, lambda batch, rng: batch | {"noise": rng.random(3)}])
def test_the_same_values_as_on_the_host(layout, transform):
    options = {"dataset": numbered(range(2, 50), range(48)), "layout": layout, "batch_size": 5, "transform": transform}
    batches = list(lw.Loader(**options, output="torch", device="cuda"))
    assert all(
        value.is_cuda if torch.is_tensor(value) else isinstance(value, list | int)
        for b in batches
        for value in b.values()
    )
    on_host = [{key: value.cpu() if torch.is_tensor(value) else value for key, value in b.items()} for b in batches]
    assert contents(on_host) == contents(lw.Loader(**options))


def test_kernels_fill_pinned_memory():
    def look(batch, rng):
        return batch | {"pinned": torch.from_numpy(batch["x"]).is_pinned()}

    assert all(
        batch["pinned"]
        for batch in lw.Loader(numbered([3, 4]), batch_size=1, transform=look, output="torch", device="cuda")
    )


def test_a_dropped_batch_stays_whole_until_a_slow_step_has_read_it():
    dataset, sums = lw.from_rows({"x": np.full(200_000, number, np.int32)} for number in range(500)), []
    for batch in lw.Loader(dataset, batch_size=1, order="sequential", output="torch", device="cuda"):
        torch.cuda._sleep(5_000_000)
        sums.append(batch["x"].sum())
        del batch
    assert torch.stack(sums).tolist() == [number * 200_000 for number in range(500)]


def test_a_number_or_the_current_device():
    dataset, last = numbered([3]), torch.cuda.device_count() - 1
    assert next(iter(lw.Loader(dataset, batch_size=1, output="torch", device=0)))["x"].device == torch.device("cuda:0")
    loader = lw.Loader(dataset, batch_size=1, output="torch", device="cuda")
    with torch.cuda.device(last):
        assert next(iter(loader))["x"].device.index == last


def test_a_part_of_a_pinned_array_is_not_refilled_while_it_is_copied():
    dataset = lw.from_rows({"x": np.full(200_000, number // 2, np.int32)} for number in range(600))
    options = {"batch_size": 2, "order": "sequential", "transform": lambda batch, rng: {"x": batch["x"][1:]}}
    with torch.device("cuda"):  # This makes it the default device.
        sums = [batch["x"].sum() for batch in lw.Loader(dataset, output="torch", device="cuda", **options)]
    assert torch.stack(sums).tolist() == [number * 200_000 for number in range(300)]


@pytest.mark.parametrize("task", ["causal", "packed", "classifier", "t5", "transducer"])
def test_steps_give_the_weights_of_whole_shuffled_batches(task):
    exact = need("integration.exact")
    model, steps = exact.model_of(task).cuda(), exact.steps_of(task, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), exact.RATE)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # The weights to match are from the CPU.
        for step in [*steps, *steps]:
            for number, batch in enumerate(step):
                exact.loss_of(task, model, step, batch, number).backward()
            optimizer.step()
            optimizer.zero_grad()
    exact.assert_as_shuffled(task, model.cpu())


@pytest.mark.filterwarnings("error:.*stock Trainer")
@pytest.mark.parametrize("task", ["causal", "classifier", "t5"])
@pytest.mark.parametrize("is_own", [True, False])
def test_the_trainer_gives_them_too_and_predicts_in_order(task, is_own, tmp_path):
    exact = need("integration.exact")
    trainer = exact.trainer_of(task, tmp_path, is_own, use_cpu=False, dataloader_pin_memory=True)
    trainer.train()
    assert trainer.model.device.type == "cuda"
    found = trainer.predict(trainer.train_dataset)
    exact.assert_as_shuffled(task, trainer.model.cpu(), exact.stock_order(exact.own_rows(task)) if is_own else None)
    whole = next(iter(exact.whole_batches(task, batch_size=exact.COUNT, order="sequential")))
    assert (found.label_ids == whole["labels"].numpy()).all()
    assert found.metrics["test_loss"] == pytest.approx(trainer.model.eval()(**whole).loss.item(), abs=1e-5)


@pytest.mark.filterwarnings("error:.*stock Trainer")
@pytest.mark.parametrize("task", ["causal", "packed", "classifier"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_users_own_loss_in_mixed_precision(task, precision, tmp_path):
    exact = need("integration.exact")
    trainer = exact.trainer_of(task, tmp_path, False, exact.OwnLoss, use_cpu=False, **{precision: True})
    trainer.train()
    loader = exact.whole_batches(task, batch_size=exact.SIZE)
    models = exact.model_of(task), exact.trained_on(task, [*loader, *loader]), trainer.model.cpu()
    start, expected, found = (torch.nn.utils.parameters_to_vector(model.parameters()) for model in models)
    assert (found - expected).norm() < 0.02 * (expected - start).norm()


def test_jax_batches_on_the_device():
    code = """
import lengthwise as lw
rows = lw.from_rows([{"x": [5, 6, 7]}, {"x": [8]}])
x = next(iter(lw.Loader(rows, batch_size=2, order="sequential", output="jax", device="cuda")))["x"]
print(x.device.platform, x.tolist())
"""
    pytest.importorskip("jax_plugins")
    env = os.environ | {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert python(code, env=env).stdout.strip() == "gpu [[5, 6, 7], [8, 0, 0]]"
