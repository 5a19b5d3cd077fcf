"""Spans as a real OTLP/HTTP receiver gets them."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import posix_only

from segue.testing import isolated, script, serve

pytestmark = posix_only
ERROR = 2


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.resource = fields(batch.resource)
            self.server.spans += [span for scope in batch.scope_spans for span in scope.spans]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.bodies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def fields(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def by_name(collector):
    return {span.name: span for span in collector.spans}


def run_on_claude(project):
    """Every text that the flow is given, or makes, has the word `private` in it."""
    prompt = "private " + script({"shell": "echo private"}, {"text": "private answer"})
    work = f"parallel(lambda item: agent('claude', access='full')({prompt!r}), ['private'])"
    project.flow(f"{work}\nsh('echo private')\nfetch()", "@step\ndef fetch():\n    raise ValueError('private')\n")
    with serve() as server:
        project.env |= isolated("claude", server, project.root / "home").environ
        project.run(expect=1)


def test_a_run_is_one_trace_in_the_genai_conventions_with_no_content(project, collector):
    run_on_claude(project)
    spans, names = by_name(collector), {span.span_id: span.name.partition(" ")[0] for span in collector.spans}
    assert {names[span.span_id]: names.get(span.parent_span_id) for span in collector.spans} == {
        "invoke_workflow": None,
        "parallel": "invoke_workflow",
        "branch": "parallel",
        "invoke_agent": "branch",
        "execute_tool": "invoke_agent",
        "command": "invoke_workflow",
        "step": "invoke_workflow",
    }
    assert len({span.trace_id for span in collector.spans}) == 1
    turn, tool = spans["invoke_agent claude"], spans["execute_tool Bash"]
    assert turn.start_time_unix_nano < tool.start_time_unix_nano < tool.end_time_unix_nano < turn.end_time_unix_nano
    expected = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "claude",
        "gen_ai.usage.input_tokens": 280,
        "gen_ai.usage.cache_read.input_tokens": 80,
        "gen_ai.usage.output_tokens": 20,
        "segue.run.id": "r",
    }
    assert expected.items() <= fields(turn).items()
    assert {"gen_ai.conversation.id", "gen_ai.response.model", "segue.usage.usd"} <= fields(turn).keys()
    for failed in (spans["step fetch"], spans["invoke_workflow main"]):
        assert (failed.status.code, fields(failed)["error.type"]) == (ERROR, "ValueError")
    assert collector.resource["service.name"] == "segue"
    assert b"private" not in b"".join(collector.bodies)


def test_content_is_sent_when_asked_for(project, collector):
    project.env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    run_on_claude(project)
    spans = by_name(collector)
    turn = fields(spans["invoke_agent claude"])
    assert json.loads(turn["gen_ai.input.messages"])[0]["parts"][0]["content"].startswith("private")
    assert json.loads(turn["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "private answer"}]
    assert "echo private" in fields(spans["execute_tool Bash"])["gen_ai.tool.call.arguments"]
    assert spans["step fetch"].status.message == "private"


def test_a_resume_traces_only_new_work_and_joins_its_callers_trace(project, collector):
    project.flow("for n in range(3000):\n    count(n)\nask('Go on?')", "@step\ndef count(n):\n    return n\n")
    project.run("-q", expect=4)
    assert len(collector.spans) == 3002
    assert [event.name for event in by_name(collector)["step"].events] == ["segue.question"]
    collector.spans.clear()
    project.segue("answer", "r", "yes")
    project.env |= {"TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01", "OTEL_SERVICE_NAME": "nightly"}
    project.resume("-q")
    root = by_name(collector)["invoke_workflow main"]
    assert (len(collector.spans), root.trace_id.hex(), root.parent_span_id.hex()) == (2, "ab" * 16, "cd" * 8)
    assert (fields(root)["segue.run.attempt"], collector.resource["service.name"]) == (2, "nightly")


def test_an_async_flow_is_traced_too(project, collector):
    project.write("from segue import aio\n@aio.flow\nasync def main():\n    await aio.sh('exit 3', check=False)")
    project.run()
    assert fields(by_name(collector)["command"])["process.exit.code"] == 3


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_turned_off_it_imports_nothing(project, collector, off):
    project.env |= off
    project.flow("return 'segue.traces.exporting' in sys.modules")
    assert (project.run().stdout, collector.spans) == ("false\n", [])


def test_without_the_extra_the_variables_are_ignored(project, collector):
    project.flow("return 1", "sys.modules['opentelemetry'] = None")
    assert ("Warning" in project.run().stderr, collector.spans) == (False, [])


@pytest.mark.parametrize("fault", ["refuses", "never answers", "grpc"])
def test_a_dead_collector_costs_one_warning(project, fault):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if fault == "never answers":
            dead.listen()
        project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{dead.getsockname()[1]}"
        project.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "100000"  # So only Segue's own patience can end the wait.
        project.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc" if fault == "grpc" else "http/protobuf"
        project.flow("return 1", "from segue.traces import exporting\nexporting.PATIENCE_SECONDS = 0.3")
        done = project.run()
    assert (done.stdout, done.stderr.count("Traces were not all sent")) == ("1\n", 1)


def test_a_tool_that_is_known_only_by_its_title_is_not_named(project, collector):
    calling = """
        from segue.agents.driver import ToolCall
        from segue.agents.drivers.mock import Mock

        def respond(self, turn):
            for name in ("Fetch the private page", "private.txt", "mcp__docs__look-up"):
                turn.observer.tool_started(name, ToolCall("other", name))
            return "Done."

        Mock.respond = respond
    """
    project.flow("agent('mock')('Go')", calling)
    project.run()
    assert {"execute_tool tool", "execute_tool mcp__docs__look-up"} <= by_name(collector).keys()
    assert b"private" not in b"".join(collector.bodies)
