import pytest

from backtrail.projections.clustering import cluster, guess_kind, signature


def template(message, type=""):
    return signature("lookup", "unknown", message, type).template


def modes(*messages, tool="lookup"):
    return cluster(signature(tool, guess_kind(message), message) for message in messages)


@pytest.mark.parametrize("said", ["quota spent", "no such order: 17", "库存不足"])
@pytest.mark.parametrize(
    "wrapper",
    [
        "Result(meta=None, parts=[Text(text='%s')], failed=True)",
        "Error: Result(meta=None, parts=[Text(text='%s')], failed=True)\nPlease try again.",
        "Result(meta=None, parts=[Text(kind='text', text='%s",
        "Answer(call_id='c 1', args={'note': 'not valid at all'}, remark='%s', took=0.5)",
        "pkg.Answer(\n  good=False,\n  remark='%s',\n)",
        "parts=[Text(text='%s')] failed=True",
        'level=error msg="%s" attempt=3',
        """Result(parts=[Text(text='{"error": {"message": "%s"}}')])""",
        """{"error": "Result(ok=False, text='%s')"}""",
        'Left("%s")',
        'Err(Refusal { remark: "%s", again: false })',
        "{ good: false, problem: { text: '%s' } }",
        "Answer(good=false, message=%s, data=null)",
        "&{Good:false Message:%s Tries:2}",
        "<Answer good=False text='%s'>",
        '#<struct Answer good=false, job="mail", remark="%s">',
        "(17, '%s', {'user': 'ann'})",
        "OrderedDict([('good', False), ('remark', '%s')])",
        "$VAR1 = {\n  'job' => 'mail',\n  'message' => '%s'\n};",
        "Array\n(\n    [job] => mail\n    [message] => %s\n)",
        """b'{"error": "%s"}'""",
        '{"errors": [["mail", "%s"]]}',
        'The tool returned:\n```json\n{\n  "job": "mail",\n  "message": "%s"\n}\n```',
        "job: mail\nrequest: print it all\nerror:\n  message: '%s'",
        '[result]\njob = "mail"\nreason = "%s"',
        "### Result\n**Job:** mail\n**Error:** %s",
        '<?xml version="1.0"?>\n<r>\n  <job>mail</job>\n  <s:remark>%s</s:remark>\n</r>',
        '<r><job>mail</job><problem message="%s" /></r>',
    ],
)
def test_a_wrapped_message_is_one_mode_with_the_bare_message(wrapper, said):
    assert len(modes(wrapper % said, said)) == 1
    assert len(modes(wrapper % said, wrapper % "printer jammed")) == 2


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Result(meta=None, parts=[], failed=True)", ""),
        ("meta=None parts=[] failed=True", ""),
        ('{"ok": false, "data": null}', ""),
        ('{"ok": false, "remark": "quota spent"}', "quota spent"),
        ("Result(state=<State.SOLD_OUT: 3>, failed=True)", "SOLD_OUT"),
        ("Done(args=['ls'], returncode=2, stderr='')", "exit code 2"),
        ("ApiError(status=429, message='slow down')", "ApiError: slow down (429)"),
    ],
)
def test_a_signature_is_never_field_names(message, expected):
    assert template(message) == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("could not send: Mail(text='hello there')", "could not send: Mail()"),
        ("invalid order: Order(note='not urgent')", "invalid order: Order()"),
        ("Pool(host='a b', port=1): read timed out", "Pool(): read timed out"),
    ],
)
def test_an_object_in_a_sentence_is_only_a_value(message, expected):
    assert template(message) == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("ExceptionGroup('errors in a group', [OSError('disk full')])", "OSError: disk full"),
        ("AggregateError: all gone\n  at f (a:1)\n  [errors]: [\n  Error: disk full", "disk full"),
        ("HTTP/1.1 422 Unfit\r\nServer: a\r\n\r\nzip lacks", "HTTP 422 Unfit: zip lacks"),
        ("Error: disk full\n    at save (a.js:1:2) {\n  code: 'X',\n  errno: 1\n}", "disk full"),
        ("method: GET\nhost: a\nForbidden", "Forbidden"),
        ("Failed: DID NOT RAISE KeyError", "DID NOT RAISE KeyError"),
    ],
)
def test_the_cause_is_taken_from_among_its_surroundings(message, expected):
    assert template(message) == expected


@pytest.mark.parametrize(
    "messages",
    [
        ("syntax error, unexpected IDENT, expecting END", "syntax error, unexpected string 'a'"),
        ("a.sh: line 1: cost + : operand expected", "b.sh: line 4: 7 * : operand expected"),
        ("expected number, received string", "expected array, received null"),
        ("400, model: acme, body: too many stops", "400, model: big-one, body: too many stops"),
        (
            "The model returned an error: n: Field required",
            "The model returned an error: top: Field required",
        ),
        ("Rate limit on tokens per min: 7", "429 over the rate limit of 5 requests per day"),
        ("No tool output found for call c1", "400 `tool_use` ids were found without a result"),
    ],
)
def test_one_cause_is_one_mode(messages):
    assert len(modes(*messages)) == 1


PROGRAMS = [
    "pick name",
    "pick 'red shoes' or 'blue hats' from shelf",
    'say("file not found") then say("again")',
    "raise KeyError('gone') if status 404",
    "when city = 'Oslo",
    'post {"error": "no such user"}',
    "first step\nerror: it is missing\nlast step",
]


@pytest.mark.parametrize(
    "diagnostic",
    [
        "syntax error near '%s' at line 1",
        'Could not evaluate "%s": stack is empty',
        "Bad expression `%s`",
    ],
)
def test_a_diagnostic_is_one_signature_whatever_program_it_quotes(diagnostic):
    assert {template(diagnostic % program) for program in PROGRAMS} == {template(diagnostic % "x")}


def test_a_token_without_quotes_is_a_value_too():
    assert template("syntax error at or near print") == template("syntax error at or near ,")


def test_a_line_that_a_caret_points_at_is_not_the_error():
    messages = [f"In the rule:\n{p}\n   ^\nA bracket was left open" for p in PROGRAMS[:4]]
    assert len({template(message) for message in messages}) == 1


def test_an_error_that_is_itself_quoted_is_kept():
    assert len(modes('failed: "user "bo" not found"', 'failed: "disk "c" is full"')) == 2


def test_a_tools_key_error_is_one_mode_however_a_framework_wraps_it():
    stack = 'Traceback (most recent call last):\n  File "a.py", line 2, in {}\nKeyError: {!r}'

    def signatures(key):
        typed = [repr(key), f"KeyError: KeyError({key!r})", stack.format("helper", key)]
        plain = [
            repr(key),
            f"KeyError: {key!r}",
            f"Error: KeyError({key!r})\n Please fix your mistakes.",
            f"Error: KeyError({key!r}) Please fix your mistakes.",
            f"KeyError({key!r})" + stack.format("helper", key),
            stack.format("lookup", key),
            f"Error executing tool lookup: {key!r}",
            f"An error occurred while running the tool. Please try again. Error: {key!r}",
            f"Result(value=None, error=KeyError({key!r}))",
        ]
        return [signature("lookup", "internal", message, "KeyError") for message in typed] + [
            signature("lookup", guess_kind(message), message) for message in plain
        ]

    assert len(cluster(signatures("price"))) == len(cluster(signatures("A-17"))) == 1
    assert len(cluster(signatures("price") + signatures("weight"))) == 2


def test_providers_share_a_mode_for_a_cause_that_they_all_have():
    [mode] = modes(
        '404 {"error": {"message": "The model `x` does not exist", "code": "model_not_found"}}',
        '400 {"message": "Unknown model: y-2"}',
    )
    assert mode.title == "the provider has no such model"
    assert "404" not in mode.why


def test_each_tools_wrong_key_is_its_own_mode():
    keys = {"maps": "401 Invalid API key", "mail": "400 API key not valid"}
    assert len(cluster(signature(tool, "auth", message) for tool, message in keys.items())) == 2
