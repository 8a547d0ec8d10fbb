import pytest
from helpers import linux_only, need, run_ranks

need("torchaudio"), need("transformers")
exact = need("integration.exact")
JOBS = {"plain": "torch", "accelerate": "accelerate", "lightning": "lightning", "trainer": "accelerate", "trl": "trl"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=linux_only)])
@pytest.mark.parametrize("job", JOBS)
def test_the_weights_are_those_of_whole_shuffled_batches(job, processes, tmp_path, pretrained):
    need(JOBS[job])
    if job == "trl":
        pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    if processes == 1:
        getattr(exact, job)(tmp_path)
    else:
        done = run_ranks(processes, exact.__file__, job, tmp_path)
        assert done.returncode == 0, done.stderr[-6000:]
