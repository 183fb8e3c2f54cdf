"""The bodies of the API's requests. Their fields are the arguments of the methods they reach."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Submission(Body):
    agent: str | None = Field(default=None, description="Needed where APP holds several.")
    input: Any = None
    id: str | None = Field(default=None, description="An id that exists starts nothing.")
    continues: str | None = None
    deadline: float | None = Field(default=None, description="Seconds from now.")
    data: Any = None
    metadata: dict[str, Any] | None = None


class Signed(Body):
    by: str = ""


class Reasoned(Signed):
    reason: str = ""


class OnCall(Reasoned):
    call_id: str


class Resolution(OnCall):
    happened: bool
    output: Any = None
    attempt: int | None = None


class Correction(OnCall):
    output: Any


class Said(Signed):
    text: str
    call_id: str | None = None
    key: str = Field(default="", description="A second message with the same key is ignored.")


class Judgement(Reasoned):
    passed: bool
    name: str = ""


class Replaying(Body):
    tools: list[str] = Field(default=[], description="Reads to run on their recorded HTTP.")
    model: bool = Field(default=False, description="Also run a model that is a function.")


class Pinning(Replaying, Signed):
    overwrite: bool = False


class Forking(Body):
    at: int
    id: str | None = None
    thought: str | None = None
    args: dict[str, dict[str, Any]] = Field(default={}, description="By call id or tool name.")
    results: dict[str, Any] = Field(default={}, description="By call id or tool name.")
    instructions: str | None = None
    model: str | None = None
    allow: list[str] = Field(default=[], description="The tools that may write for real.")


class Note(Signed):
    cause: str | None = None
    fix: str | None = None
    owner: str | None = None
    test: str | None = None
    title: str | None = None


class Fixed(Signed):
    version: str = ""


class Named(Signed):
    ids: list[str]


class Sql(Body):
    query: str
    timeout: float = Field(default=60, gt=0, le=600)


NO_REASON, AS_RECORDED, AS_IT_IS = Reasoned(), Replaying(), Pinning()
"""What a request with no body means."""
