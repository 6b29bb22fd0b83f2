import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["QT_QPA_PLATFORM"] = "offscreen"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["FLATVIEW_INT8"] = "1"  # the default on most processors, without the timing that selects it
# On small matrices the thread pools only spin, which makes the tests ten times slower under load.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest_plugins = ["support.devices", "support.windows"]


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real and reference captures (../shared/data) are not beside this checkout")
    return directory


@pytest.fixture(autouse=True)
def flatview_home(tmp_path_factory, monkeypatch):
    """Isolate each test from the user's settings and recordings."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("FLATVIEW_HOME", str(home))
    return home


@pytest.fixture
def float32_network(monkeypatch):
    """For tests of exact invariance: int8 amplifies a rounding difference to about a grey level."""
    monkeypatch.setenv("FLATVIEW_INT8", "0")


@pytest.fixture(scope="session")
def small_calibration_file(tmp_path_factory):
    from flatview import save_calibration
    from support.cameras import create_small_calibration

    path = tmp_path_factory.mktemp("calibration") / "small.mat"
    save_calibration(create_small_calibration(), path)
    return path
