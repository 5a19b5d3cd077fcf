"""Sends spans from a thread of its own, so that neither the SDK's import nor the collector holds a run up."""

from __future__ import annotations

import contextlib
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from segue.core.attempt import Attempt
from segue.core.journal import Event
from segue.terminal.text import one_line
from segue.traces import setting

PATIENCE_SECONDS = 2
"""How long an attempt that has ended waits for a collector that says nothing."""
_MOST_UNSENT = 50_000


@contextlib.contextmanager
def tracing(attempt: Attempt) -> Iterator[None]:
    export = _Export()
    attempt.log.listen(export.events.put)
    try:
        yield
    finally:
        attempt.style.blocking(export.finish, None)


class _Export(logging.Handler):
    """The SDK tells of a failure only in its log, and retries for long after. So this listens to that log."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._trouble: str | None = None
        self._heard = float("inf")
        """When the wait for the collector began. The SDK's import is no part of it."""
        self._thread = threading.Thread(target=self._work, name="segue-traces", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("opentelemetry.exporter"):
            self._trouble = record.getMessage()

    def finish(self) -> None:
        self.events.put(None)
        while self._thread.is_alive() and not self._trouble:
            self._thread.join(0.01)
            if time.monotonic() - self._heard > PATIENCE_SECONDS:
                self._trouble = "The collector did not answer"
        if self._trouble:
            advice = "Check the OTEL_EXPORTER_OTLP_* variables, or set OTEL_SDK_DISABLED=true."
            print(f"Warning: Traces were not all sent: {one_line(self._trouble, 300)}\n{advice}", file=sys.stderr)

    def _work(self) -> None:
        log = logging.getLogger("opentelemetry")
        log.addHandler(self)
        try:
            self._send()
        except ImportError:
            pass  # Without the extra, the variables are meant for other programs.
        except Exception as error:
            self._trouble = str(error)
        else:
            return
        finally:
            log.removeHandler(self)
        while self.events.get():  # Or they would pile up for as long as the run lasts.
            pass

    def _send(self) -> None:
        from segue.traces.spans import Spans

        provider = self._provider()
        content = setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") in ("true", "span_only", "span_and_event")
        spans = Spans(provider.get_tracer("segue"), content)
        while event := self.events.get():
            spans.hear(event)
        self._heard = time.monotonic()
        provider.shutdown()

    def _provider(self) -> Any:
        """One of our own: the global provider is the host program's."""
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

        if (setting("EXPORTER_OTLP_TRACES_PROTOCOL") or setting("EXPORTER_OTLP_PROTOCOL")) == "grpc":
            raise ValueError("Segue speaks http/protobuf, not grpc. Collectors usually take that on port 4318.")
        export = self

        class Exporter(OTLPSpanExporter):
            def export(self, spans: Any) -> SpanExportResult:
                if (result := super().export(spans)) is SpanExportResult.SUCCESS:
                    export._trouble, export._heard = None, max(export._heard, time.monotonic())
                return result

        named = setting("SERVICE_NAME") or "service.name=" in setting("RESOURCE_ATTRIBUTES")
        resource = Resource.create({} if named else {"service.name": "segue"})
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        # The SDK's own 2,048 would overflow in a second of quick steps.
        size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _MOST_UNSENT
        provider.add_span_processor(BatchSpanProcessor(Exporter(), max_queue_size=size))
        return provider
