"""What export does when the collector says no, over both protocols."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from backtrail import Call, tool
from backtrail.errors import ServerError
from backtrail.observability.telemetry.traces.export import export_runs
from support.agents import scripted
from support.receivers import spans_in

MOST_BYTES = 3000
PARTLY = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "old"})


class GrpcCollector(service.TraceServiceServicer):
    def __init__(self):
        self.status, self.reply, self.spans = 200, b"", []

    def Export(self, request, context):
        if self.status != 200:
            context.abort(grpc.StatusCode[self.status], "not now, or never")
        self.spans += spans_in(request)
        return ExportTraceServiceResponse.FromString(self.reply)


@pytest.fixture
def over_grpc(monkeypatch):
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, options=[("grpc.max_receive_message_length", MOST_BYTES)])
        service.add_TraceServiceServicer_to_server(collector := GrpcCollector(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        yield collector
        server.stop(None).wait()


@pytest.fixture
def over_http(collector):
    collector.most_bytes = MOST_BYTES
    return collector


@pytest.fixture(params=["over_http", "over_grpc"])
def either(request):
    return request.getfixturevalue(request.param)


async def run_as(observed, name, *calls, **options):
    async with observed() as engine:
        await engine.run(scripted(*calls, name=name, **options), "go", id=f"run-{name}")


def agents(collector):
    return {span.attributes["gen_ai.agent.name"] for span in collector.spans}


@pytest.mark.parametrize(
    ("protocol", "status", "is_kept"),
    [
        ("over_http", 400, False),
        ("over_http", 401, True),
        ("over_grpc", "INVALID_ARGUMENT", False),
        ("over_grpc", "FAILED_PRECONDITION", False),
        ("over_grpc", "UNAUTHENTICATED", True),
        ("over_grpc", "RESOURCE_EXHAUSTED", True),
    ],
)
async def test_only_bad_data_is_skipped(
    protocol, status, is_kept, request, observed, caplog, monkeypatch
):
    # The first is under the SDK's shortest backoff, so that it gives up at once.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.79" if is_kept else "10")
    collector = request.getfixturevalue(protocol)
    collector.status = status
    await run_as(observed, "first")
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_TIMEOUT")
    collector.status = 200
    await run_as(observed, "second")
    assert agents(collector) == ({"first", "second"} if is_kept else {"second"})
    assert ("run-first" in caplog.text) is not is_kept


async def test_a_batch_that_is_too_large_goes_in_parts(either, observed, caplog):
    look = tool(lambda n: n, name="look", effect="read")
    await run_as(observed, "long", *(Call("look", {"n": n}) for n in range(10)), tools=[look])
    assert len({span.id for span in either.spans}) == len(either.spans) == 22
    assert "run-long" not in caplog.text


async def test_a_span_that_is_too_large_is_skipped_alone(either, observed, caplog):
    await run_as(observed, "wide", version="v" * MOST_BYTES)
    assert [span.name for span in either.spans] == ["chat"]
    assert "run-wide" in caplog.text


async def test_a_partial_success_is_reported_and_not_repeated(either, observed, process, caplog):
    either.reply = PARTLY.SerializeToString()
    await run_as(observed, "first")
    await run_as(observed, "second")
    assert len(either.spans) == 4
    assert "run-first" in caplog.text
    async with process() as engine:
        with pytest.raises(ServerError, match="in part, 1 of them: 'old'"):
            await export_runs(engine, ["run-first"])


async def test_a_reply_that_is_no_protobuf_is_a_success(over_http, observed, caplog):
    over_http.reply = b'{"status": "ok"}'
    await run_as(observed, "first")
    assert (over_http.tries, caplog.text) == (1, "")
