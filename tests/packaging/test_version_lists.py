"""What `./dev oldest` and `./dev newest` rely on."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]


def test_the_listed_tests_exist():
    listed = [
        path for file in Path(__file__).parent.glob("*.txt") for path in file.read_text().split()
    ]
    assert listed
    assert [path for path in listed if not (ROOT / path).exists()] == []


def test_every_dependency_has_a_lowest_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    declared = [Requirement(each) for group in groups for each in group]
    assert [each.name for each in declared if ">=" not in str(each.specifier)] == []
