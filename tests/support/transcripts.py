"""Small recorded runs in other systems' formats."""

from hypothesis import strategies as st

T0 = 1_798_448_400  # 2026-12-28T09:00:00Z


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def asks(*calls):
    listed = [
        {"id": call, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call, name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chat(id="r1", output="shipped", **fields):
    messages = [
        user("Where is order 17?"),
        asks(("a", "lookup", '{"order": 17}')),
        result("a", output),
        says("On its way."),
    ]
    return {"id": id, "started_at": T0, "messages": messages} | fields


def span(id, parent, start, end, attributes, error=None, trace="ab" * 16):
    return {
        "traceId": trace,
        "spanId": id,
        "parentSpanId": parent,
        "name": id,
        "startTimeUnixNano": str((T0 + start) * 10**9),
        "endTimeUnixNano": str((T0 + end) * 10**9),
        "attributes": [
            {"key": key, "value": {"intValue" if type(value) is int else "stringValue": str(value)}}
            for key, value in attributes.items()
        ],
        "status": {"code": 2, "message": error} if error else {},
    }


def otlp(*spans):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def calls_of(run):
    """(tool, arguments, output or error message) of each call."""
    return [
        (action.tool, action.args, seen and (seen.error.message if seen.error else seen.output))
        for step in run.steps
        for action in step.actions
        for seen in [step.result(action.call_id)]
    ]


ANY_JSON = st.recursive(
    st.sampled_from(
        [None, True, -1, 10**400, 1e308, float("nan"), "", "\ud800", "tool", "[", "{}"]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["role", "type", "content", "id"]), inner, max_size=3)
    ),
    max_leaves=4,
)


def damaged(draw, value):
    """A copy of the value with one part replaced by any JSON."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 7)) == 7:
        return draw(ANY_JSON)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = damaged(draw, value[key])
    return copy
