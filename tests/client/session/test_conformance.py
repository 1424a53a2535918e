"""Each kind of local pool keeps the pool protocol. tests/ray does the same for a cluster."""

import conformance
import envring
import pytest
from envring._shared.programs import BUILT_IN_ENVS
from helpers import kill_worker


@pytest.mark.parametrize(
    "keywords",
    [
        {"backend": "python", "workers": 3},
        {"backend": "native"},
        {"id": f"{BUILT_IN_ENVS}:CartPole-v1"},
        {"name": "kept"},
    ],
    ids=["python", "native", "plug-in", "named"],
)
def test_a_local_pool(own, serve, keywords):
    if "name" in keywords:
        serve()
    envs = own(envring.make_vec(**{**conformance.MAKE, **keywords}))
    conformance.check(envs._pool, lambda: kill_worker(envs))
