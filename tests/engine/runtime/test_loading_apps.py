import pytest

from backtrail import InvalidInput
from backtrail.engine.agents.loader import load_agents


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("class Agent: ...\nagent = Agent()", r"is a \w+\.Agent, not an Agent.*durable"),
        ("raise RuntimeError('Runner.run_sync() cannot be called')", r"Runner.run_sync\(\).*main"),
    ],
    ids=["not wrapped", "runs at import"],
)
def test_another_frameworks_script_is_told_what_it_lacks(tmp_path, source, advice):
    (path := tmp_path / f"theirs_{len(source)}.py").write_text(source)
    with pytest.raises(InvalidInput, match=advice):
        load_agents(f"{path}:agent")
