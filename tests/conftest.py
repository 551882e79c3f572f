import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TREADLE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    # Generated C must be free of warnings and of undefined behaviour.
    os.environ.setdefault(
        "CFLAGS", "-O1 -march=native -fopenmp -Wall -Wextra -Werror -fsanitize=undefined -fno-sanitize-recover=all"
    )
