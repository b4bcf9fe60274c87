"""FastAPI's built-in OpenTelemetry settings for the intake and the console."""

from fastapi.telemetry import TelemetryConfig

# Spans contain the query string, which can hold a source's `?token=` or a search for a person.
NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)
