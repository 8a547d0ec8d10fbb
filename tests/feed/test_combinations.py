"""Fields, effects, views, streamed stores, steps, ranks and resuming, all drawn together.

The reference is each row on its own: a batch of one, from the same rows in memory.
"""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import contents, streamed
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lengthwise as lw

SPECIAL = {"bos_id": 1, "eos_id": 2}
# Each layout, with the key that holds its targets, and the value that is none there.
LAYOUTS = {
    "causal": (lw.ModelInputs("input_ids", labels="input_ids", truncate=12), "labels", -100),
    "next token": (lw.NextToken("input_ids", **SPECIAL), "targets", -100),
    "context": (lw.Context("input_ids", 2, **SPECIAL), "targets", -100),
    "speech": (lw.Padded("audio", "text"), "text", 0),
    "transducer": (lw.Transducer(max_lattice=4000), "targets", 0),
    "windows": (lw.Windows("audio", 6, 4, label="pure", drop_short=True, targets="tags"), "label", -100),
    "forecast": (lw.Forecast("audio", 3, 2, 4), "future", 0),
}


def noisy(values, rng):
    return values + rng.random(len(values), np.float32)


@st.composite
def datasets(draw, name):
    """The same dataset in memory, and as it is to be tested."""
    random = np.random.default_rng(draw(st.integers(0, 99)))
    marks = draw(st.sampled_from([None, "labels", "completion_mask"]))
    rows = []
    for number in range(draw(st.integers(8, 60))):
        ids, samples = random.integers(3, 99, random.integers(2, 16)), random.integers(12, 40)
        wanted = np.arange(len(ids)) >= random.integers(len(ids))
        rows.append(
            {"input_ids": ids}
            | ({marks: np.where(wanted, ids, -100) if marks == "labels" else wanted} if marks else {})
        )
        if name in ("speech", "transducer", "windows", "forecast"):
            rows[-1] = {
                "audio": np.full(samples, number + 1, np.float32),
                "text": ids[:6],
                "tags": np.arange(samples) // 11,
            }
    local = lw.from_rows(rows)
    views = [lambda each: each, lambda each: each.split(0.8)[0], lambda each: lw.concat(each, each.select([5, 2]))]
    effects = [[], [noisy]] + [[lw.Speed(0.8, 1.25), noisy]] * (name in ("speech", "transducer"))
    view, chosen = draw(st.sampled_from(views)), draw(st.sampled_from(effects))

    def prepared(dataset):
        if "audio" not in dataset.columns:
            return view(dataset)
        return view(dataset.with_fields({"audio": lw.Field("audio", rate=8000)}).apply("audio", *chosen))

    return prepared(local), prepared(streamed(local, 1500) if draw(st.integers(0, 3)) else local)


def items_in(batch):
    """Each real item of a batch, without its padding."""
    for at, row in enumerate(batch["row_number"].tolist()):
        if row >= 0:
            arrays = {key: value[at] for key, value in batch.items() if isinstance(value, np.ndarray)}
            real = {
                key: [each for each in np.ravel(value).tolist() if each not in (0, -100)]
                for key, value in arrays.items()
            }
            yield row, repr({key: values for key, values in real.items() if not key.endswith("lengths")})


def targets_in(name, batch):
    _, key, none = LAYOUTS[name]
    targets = batch[key][batch["row_number"] >= 0]
    return int(((targets[:, 1:] if name == "causal" else targets) != none).sum())


def resumed(make, stages, epoch):
    """For each of the stages (ranks, steps), the steps of each rank."""
    state = None
    for ranks, steps in stages:
        feeds = [make(rank=rank, world_size=ranks) for rank in range(ranks)]
        for feed in feeds:
            feed.load_state_dict(state) if state else feed.set_epoch(epoch)
        yield [
            [(step, list(step)) if isinstance(step, lw.Step) else step for step in islice(feed, steps)]
            for feed in feeds
        ]
        state = json.loads(json.dumps(feeds[0].state_dict()))
        assert all(feed.state_dict() == state for feed in feeds)
        if state["epoch"] > epoch:
            return


STAGES = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3)), max_size=2)


def reference(name, local, epoch, seed):
    loader = lw.Loader(local, LAYOUTS[name][0], batch_size=1, keep="row_number", seed=seed)
    loader.set_epoch(epoch)
    return Counter(item for batch in loader for item in items_in(batch))


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=30)
@given(data=st.data(), stages=STAGES, last=st.integers(1, 5), epoch=st.integers(0, 2), size=st.integers(1, 17))
def test_steps(name, data, stages, last, epoch, size):
    local, dataset = data.draw(datasets(name))
    budgets = [{}, {"max_tokens": 100}, {"batch_size": 2}] + [{"max_shapes": 2}] * (name != "transducer")
    options = data.draw(st.sampled_from(budgets)) | {"size": size, "keep": "row_number", "seed": 3}
    options |= {"threads": data.draw(st.sampled_from([0, 2])), "batch_price": data.draw(st.sampled_from([0, 48]))}
    seen, sizes = Counter(), []
    for shares in resumed(
        lambda **ranks: lw.Steps(dataset, LAYOUTS[name][0], **options, **ranks), [*stages, (last, None)], epoch
    ):
        for on_ranks in zip(*shares, strict=True):
            batches = [batch for _, own in on_ranks for batch in own]
            items = [item for batch in batches for item in items_in(batch)]
            assert len({len(own) for _, own in on_ranks}) == 1
            assert {step.rows for step, _ in on_ranks} == {len(items)}
            assert {step.targets for step, _ in on_ranks} == {sum(targets_in(name, batch) for batch in batches)}
            assert sum(sum(step.row_shares) for step, _ in on_ranks) == pytest.approx(len(on_ranks))
            seen.update(items)
            sizes.append(len(items))
    assert seen == reference(name, local, epoch, 3) and set(sizes[:-1]) <= {size}
    steps = lw.Steps(dataset, LAYOUTS[name][0], **options, rank=0, world_size=last)
    assert len(steps) == len(sizes) and steps.report().batches == sum(map(len, steps))


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=30)
@given(data=st.data(), stages=STAGES, last=st.integers(1, 4), epoch=st.integers(0, 2))
def test_batches(name, data, stages, last, epoch):
    local, dataset = data.draw(datasets(name))
    budgets = [{"max_tokens": 150}, {"batch_size": 5}] + [{"batch_size": 5, "max_shapes": 2}] * (name != "transducer")
    options = data.draw(st.sampled_from(budgets)) | {"keep": "row_number", "seed": 3}

    def make(**more):
        return lw.Loader(dataset, LAYOUTS[name][0], **options, **more)

    try:
        found = list(resumed(make, [*stages, (last, None)], epoch))
    except ValueError as error:
        assume("cannot be shared" not in str(error))
        raise
    assert all(len(set(map(len, shares))) == 1 for shares in found)
    seen = Counter(item for shares in found for share in shares for batch in share for item in items_in(batch))
    assert seen == reference(name, local, epoch, 3)
    assert contents(make(threads=0)) == contents(make(threads=3)) and make().report().missed == 0
