"""The Prefect block types, derived from the destination models so that an edit in Prefect's UI loses no setting.

The UI renders its edit form before it has the saved values. Each field that has a default, and each
table, then overwrites the saved value with its initial one. A table that is not valid JSON is dropped
on saving. Strings, numbers and enums with no default are safe, so the block schema contains only
those: a default is named in the description, and a table is JSON text (see `ACCEPT_JSON_TEXT`).
"""

import json
from abc import ABC
from collections.abc import Mapping
from typing import Any, override

from prefect.blocks.core import Block
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import BlockDocumentUpdate
from prefect.client.schemas.objects import BlockDocument
from pydantic_core import to_json

from blocks.base import Destination
from blocks.registry import DESTINATION_LOADERS

_SCALAR_TYPES = ("string", "number", "integer", "boolean")


class EditableBlock(Block, ABC):
    @classmethod
    @override
    def model_json_schema(cls, *arguments: Any, **options: Any) -> dict[str, Any]:
        schema = super().model_json_schema(*arguments, **options)
        schema.pop("definitions", None)
        secret_names = schema["secret_fields"]
        fields = {
            name: _build_input_schema(field, name in secret_names) for name, field in schema["properties"].items()
        }
        # "NAME.*" is Prefect's notation for a secret table.
        secret_paths = [f"{name}.*" if "contentMediaType" in fields[name] else name for name in secret_names]
        return schema | {"properties": fields, "secret_fields": secret_paths}

    @override
    def _to_block_document(self, *arguments: Any, **options: Any) -> BlockDocument:
        """Return the document that `save` stores."""
        document = super()._to_block_document(*arguments, **options)
        document.data = _serialize_tables(document.data)
        return document

    @classmethod
    async def register_and_upgrade(cls, client: PrefectClient) -> None:
        """Register the block type, and move its saved blocks to the current schema, which defines the edit form."""
        await cls.aregister_type_and_schema(client=client)
        schema_id = cls._block_schema_id
        for document in await client.read_block_documents_by_type(cls.get_block_type_slug(), include_secrets=True):
            if document.block_schema_id != schema_id:
                # An empty secret table would be masked, and so appear to have a value.
                data = _serialize_tables({name: value for name, value in document.data.items() if value != {}})
                update = BlockDocumentUpdate(block_schema_id=schema_id, data=data, merge_existing_data=False)
                await client.update_block_document(document.id, update)


def _build_input_schema(field: Mapping[str, Any], is_secret: bool) -> dict[str, Any]:
    metadata = {key: field[key] for key in ("title", "description", "position") if key in field}
    if field.get("default") not in (None, "", {}, []):
        default = f"If left empty: {json.dumps(field['default'])}."
        metadata["description"] = f"{metadata.get('description', '')} {default}".lstrip()
    scalar = next((option for option in field.get("anyOf", [field]) if option.get("type") in _SCALAR_TYPES), None)
    if scalar is None:
        input_format = "password" if is_secret else "json-string"
        return metadata | {"type": "string", "format": input_format, "contentMediaType": "application/json"}
    # A toggle could not distinguish false from unset.
    choices = {"enum": [True, False]} if scalar["type"] == "boolean" else {}
    return {key: value for key, value in scalar.items() if key != "default"} | choices | metadata


def _serialize_tables(data: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: to_json(value, indent=2).decode() if isinstance(value, dict | list) else value
        for name, value in data.items()
    }


def _derive_block_type(type_name: str, model: type[Destination]) -> type[EditableBlock]:
    example = f'from {__name__} import BLOCK_TYPES\n\nblock = BLOCK_TYPES["{type_name}"].load("BLOCK_NAME")'
    # The class name and the docstring are part of the schema, and so of its checksum.
    namespace = {
        "__module__": __name__,
        "__doc__": model.__doc__,
        "_block_type_name": model.block_type_name,
        "_code_example": f"```python\n{example}\n```",
    }
    return type(model.__name__, (model, EditableBlock), namespace)


# By the `type` of a `[destinations.NAME]` table.
BLOCK_TYPES = {
    name: _derive_block_type(name, model)
    for name, load_model in DESTINATION_LOADERS.items()
    if (model := load_model()).block_type_name
}
