import numpy as np
import pytest
from helpers import contents, need, numbered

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
