import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

collect_ignore = ["integration/ranks.py", "integration/exact.py", "fuzz.py", "fence.py"]  # These are no tests.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No library may report usage or look for a cloud's metadata service.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    RAY_USAGE_STATS_ENABLED="0",
    JAX_PLATFORMS=os.environ.get("JAX_PLATFORMS", "cpu"),
    TF_CPP_MIN_LOG_LEVEL="3",
)

# A mirror of the Hub may be set up with a timeout of years, and its client overflows on more than 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 86400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


@pytest.fixture(autouse=True)
def fenced():
    if os.environ.get("LENGTHWISE_FENCE") and sys.platform == "linux":
        import fence

        fence.put_up()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["LENGTHWISE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if not os.environ.get("LENGTHWISE_DATA") or not Path(os.environ["LENGTHWISE_DATA"]).is_dir():
        pytest.skip("LENGTHWISE_DATA is not set")
    return Path(os.environ["LENGTHWISE_DATA"])


@pytest.fixture(scope="session")
def pretrained():
    """Gives the name of a model once its tokenizer is at hand. Without the hub, the test is skipped."""
    import huggingface_hub

    def pretrained(name):
        try:
            huggingface_hub.hf_hub_download(name, "tokenizer.json")
        except OSError:
            if os.environ.get("LENGTHWISE_REQUIRE_ALL"):
                raise
            pytest.skip(f"{name} cannot be downloaded")
        return name

    return pretrained


@pytest.fixture
def write(tmp_path):
    """Write a file below the test's folder, and give its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
