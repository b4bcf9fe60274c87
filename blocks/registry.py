"""The destination types, and the parsing of a `[destinations.NAME]` table."""

from collections.abc import Callable, Mapping
from typing import Any

from blocks.base import Destination
from leadgate.config.loader import Config, validate_table
from leadgate.domain.errors import ConfigError
lazy from blocks.email.block import Email
lazy from blocks.google_sheets.block import GoogleSheets
lazy from blocks.http.block import HttpEndpoint
lazy from blocks.hubspot.block import HubSpot
lazy from blocks.local.block import LocalTable
lazy from blocks.pipedrive.block import Pipedrive
lazy from blocks.python import PythonFunction
lazy from blocks.salesforce.block import Salesforce
lazy from blocks.slack.block import Slack

# Each function imports its type, so that a command loads only the types that the config uses.
DESTINATION_LOADERS: dict[str, Callable[[], type[Destination]]] = {
    "hubspot": lambda: HubSpot,
    "salesforce": lambda: Salesforce,
    "pipedrive": lambda: Pipedrive,
    "http": lambda: HttpEndpoint,
    "slack": lambda: Slack,
    "email": lambda: Email,
    "google-sheets": lambda: GoogleSheets,
    "local": lambda: LocalTable,
    "python": lambda: PythonFunction,
}


def parse_destination(config: Config, name: str) -> Destination | str:
    """Return the destination that the table defines, or its reference to a saved block, as "TYPE/NAME"."""
    table, key = dict(config.destinations[name]), f"destinations.{name}"
    if "block" in table:
        if len(table) > 1 or str(table["block"]).count("/") != 1:
            remedy = 'write it as "hubspot/production", with no other key beside it'
            raise ConfigError(f"{config.path}: {key}.block: {remedy}.")
        return str(table["block"])
    if (load_model := DESTINATION_LOADERS.get(table.pop("type", ""))) is None:
        raise ConfigError(f"{config.path}: {key}.type: use one of {', '.join(DESTINATION_LOADERS)}.")
    try:
        return build_destination(load_model(), table, config, name, key)
    except ValueError as error:
        raise ConfigError(f"{config.path}: {error}") from None


def build_destination(
    model: type[Destination], table: Mapping[str, Any], config: Config, name: str, table_key: str = ""
) -> Destination:
    """Validate `table` as the destination `name`. Raises ValueError, whose message begins with the key path."""
    destination = validate_table(model, table, table_key)
    try:
        destination.validate_dependency(config, name)
        destination.bind_config(config, name)
    except ValueError as error:
        raise ValueError(f"{table_key}.{error}".lstrip(".")) from None
    return destination
