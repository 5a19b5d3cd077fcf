"""OpenTelemetry traces, made from a run's events. docs/traces.md describes them."""

from __future__ import annotations

import os


def wanted() -> bool:
    """Whether the standard variables ask for traces. Every run asks this, so it imports nothing."""
    exporters = setting("TRACES_EXPORTER").replace(",", " ").split()
    endpoint = setting("EXPORTER_OTLP_TRACES_ENDPOINT") or setting("EXPORTER_OTLP_ENDPOINT")
    return setting("SDK_DISABLED") != "true" and ("otlp" in exporters if exporters else bool(endpoint))


def setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
