"""Registering the block types in Prefect, and loading a destination from a saved block."""

from prefect.client.orchestration import PrefectClient
from prefect.client.utilities import client_injector
from prefect.exceptions import ObjectNotFound

from blocks.base import Destination
from blocks.registry import DESTINATION_LOADERS, build_destination
from flows.prefect_compat.blocks import BLOCK_TYPES
from leadgate.config.loader import Config, list_table_keys
from leadgate.domain.errors import ConfigError

_TYPE_NAMES_BY_SLUG = {block_type.get_block_type_slug(): name for name, block_type in BLOCK_TYPES.items()}


async def register_block_types(client: PrefectClient) -> None:
    for block_type in BLOCK_TYPES.values():
        await block_type.register_and_upgrade(client)


@client_injector
async def fetch_saved_destination(client: PrefectClient, config: Config, name: str) -> Destination:
    """Read the block that `destinations.<name>.block` refers to from Prefect, and validate it."""
    reference, location = config.destinations[name]["block"], f"{config.path}: destinations.{name}.block"
    prefix, _, block_name = reference.partition("/")
    if (type_name := _TYPE_NAMES_BY_SLUG.get(prefix, prefix)) not in BLOCK_TYPES:
        raise ConfigError(
            f"{location}: {reference} is not a Leadgate destination. Use one of {', '.join(BLOCK_TYPES)}."
        )
    model, slug = DESTINATION_LOADERS[type_name](), BLOCK_TYPES[type_name].get_block_type_slug()
    try:
        document = await client.read_block_document_by_name(block_name, slug, include_secrets=True)
    except ObjectNotFound:
        raise ConfigError(f"{location}: Prefect has no block {reference}. Save it there.") from None
    # A block saved by another release may have keys that the model lacks.
    known_keys = list_table_keys(model)
    table = {key: value for key, value in document.data.items() if key in known_keys}
    try:
        return build_destination(model, table, config, name)
    except ValueError as error:
        raise ConfigError(f"{location}: in {reference}, {error} Edit it in Prefect.") from None
