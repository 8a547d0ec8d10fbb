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
