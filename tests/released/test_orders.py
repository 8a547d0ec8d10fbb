"""A saved state is a place in an order, so an order never changes unless its planner's version does."""

import json
from pathlib import Path

import pytest
from released import jobs

PINNED = json.loads((Path(__file__).parent / "version_1/jobs.json").read_text())


@pytest.mark.parametrize("job", jobs.JOBS)
def test_the_same_bytes_as_in_version_1_and_its_states_resume(job):
    loader, pinned = jobs.loader(job), PINNED[job]
    assert jobs.digest([*loader, *loader]) == pinned["epochs"]
    loader.load_state_dict(pinned["mid-epoch"])
    assert jobs.digest(loader) == pinned["rest"]


@pytest.mark.parametrize("job", jobs.CHANGED)
def test_a_state_from_inside_another_order_is_refused(job):
    loader, pinned = jobs.loader(job), PINNED[job]
    with pytest.raises(ValueError, match=r"version 1 of the planner.*version 2.*set_epoch\(3\)"):
        loader.load_state_dict(pinned["mid-epoch"])
    loader.load_state_dict(pinned["between"])
    assert loader.epoch == 2 and loader.state_dict()["planner"] == 2


VERSION_2 = {
    "weights": "6775ce8ba8dbef59",
    "epoch_size": "aa652e43448fe6ef",
    "nearby with ties": "b5435ea859061fe4",
    "longer second column": "a870f582b080bcef",
    "long prompts": "9ef379207c01a217",
}


@pytest.mark.parametrize("job", jobs.CHANGED)
def test_the_orders_of_version_2(job):
    loader = jobs.loader(job)
    assert jobs.digest([*loader, *loader]) == VERSION_2[job]


def test_a_state_from_a_later_planner_is_refused():
    loader = jobs.loader("padded, rows")
    with pytest.raises(ValueError, match="version 9 of the planner"):
        loader.load_state_dict(PINNED["padded, rows"]["mid-epoch"] | {"planner": 9})
