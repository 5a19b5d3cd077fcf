import pytest
from hypothesis import HealthCheck, settings
from support import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_state(tmp_path, monkeypatch):
    """No test touches the journals of whoever runs it."""
    monkeypatch.setenv("SEGUE_HOME", str(tmp_path / "state"))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, for flows that run in this process."""
    folder = tmp_path / "project"
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture
def repo(project, monkeypatch):
    """A checkout as the working directory, for flows that run in this process."""
    monkeypatch.chdir(project.repository().folder)
    monkeypatch.setenv("HOME", project.env["HOME"])
    return project
