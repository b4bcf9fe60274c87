"""The `google-sheets` destination: its settings, its tab and the tab's headings."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PrivateAttr, SecretStr, field_validator
from yarl import URL

from blocks.base import ACCEPT_JSON_TEXT, DeliveryContext, Destination
from blocks.crm.block import BaseUrl
from blocks.google_sheets.api import SheetsClient, Tab
from blocks.google_sheets.credentials import load_service_account_key
from blocks.oauth import TokenGrant, get_token_cache
from leadgate.config.loader import Config
from leadgate.database import leases
from leadgate.domain.delivery import DEPENDENCY_VARIABLES, Delivery
from leadgate.domain.outcome import DeliveryError, Outcome, OutcomeKind
from leadgate.extraction.answer_lookup import find_closest_labels
from leadgate.utils.http import HttpResponse
lazy from blocks.google_sheets.columns import (
    DEFAULT_HEADINGS,
    DEPENDENCY_HEADINGS,
    ID_HEADING,
    RowBuilder,
    classify_heading,
    is_id_heading,
)
lazy from blocks.google_sheets.writer import BatchWriter
lazy from blocks.templates import compile_template

# Google's limit for one service account, separately for reads and for writes.
QUOTA = "60/min"
_TAB_CACHE_SECONDS = 60
# An id, or an editing URL with an optional tab id. A "Publish to web" URL has /d/e/ and another id.
_SPREADSHEET_PATTERN = re.compile(
    r"(?:(?:https://)?docs\.google\.com/\S*?/d/(?!e/))?(?P<id>[\w-]+)(?:[/?#](?:\S*?\bgid=(?P<gid>\d+))?\S*)?", re.ASCII
)


class GoogleSheets(Destination):
    """Adds a row for each lead to a Google Sheets spreadsheet."""

    block_type_name = "Leadgate Google Sheets"
    batch_size = 1000

    credentials: SecretStr = Field(description="A service account's JSON key, or its path relative to leadgate.toml.")
    spreadsheet: str = Field(description="The spreadsheet's URL or id. Share it with the service account.")
    sheet: str | None = Field(None, description="The tab's name. If not set: the tab in the URL, or the first.")
    columns: Annotated[dict[str, str], ACCEPT_JSON_TEXT] = Field(
        {}, description='A template for each heading: {"Seats": "{{ answers.team_size }}"}.'
    )
    base_url: BaseUrl = Field("https://sheets.googleapis.com", description="Overrides the host.")
    settle_time: float = Field(120, ge=0, le=3600, description="Seconds for which an unanswered write may still land.")
    _base_directory: Path = PrivateAttr(Path())

    @field_validator("spreadsheet")
    @classmethod
    def _validate_spreadsheet(cls, spreadsheet: str) -> str:
        _parse_spreadsheet(spreadsheet)
        return spreadsheet

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        for heading, template in columns.items():
            if not heading.strip() or is_id_heading(heading):
                raise ValueError(f"{heading!r} cannot be a heading: it is blank or reserved for the event's id")
            try:
                compile_template(template, DEPENDENCY_VARIABLES)
            except ValueError as error:
                raise ValueError(f"{heading}: {error}") from None
        return columns

    def bind_config(self, config: Config, name: str) -> None:
        self._base_directory = config.path.parent

    def list_templates(self) -> list[tuple[str, str]]:
        return [(f"columns.{heading}", template) for heading, template in self.columns.items()]

    def preview_payload(self, delivery: Delivery) -> dict[str, Any]:
        headings = self._list_missing_headings([])
        return dict(zip(headings, RowBuilder(headings, self.columns).build_row(delivery), strict=True))

    async def check_settings(self, context: DeliveryContext) -> list[str]:
        await self._fetch_headings(self._build_client(context), context)
        return []

    async def find_warnings(self, context: DeliveryContext) -> list[str]:
        _, headings = await self._fetch_headings(self._build_client(context), context)
        if self.columns or not headings or {"email", "phone"} & set(map(classify_heading, headings)):
            return []
        return ["no heading in row 1 matches the email or the phone. Add one, or set `columns`"]

    async def deliver(self, deliveries: Sequence[Delivery], context: DeliveryContext) -> list[Outcome]:
        client, spreadsheet_id = self._build_client(context, QUOTA), _parse_spreadsheet(self.spreadsheet)["id"]
        async with leases.hold_leases(context.db, [f"google-sheets {spreadsheet_id}"]):
            # Read for each batch, since users reorder and insert columns.
            tab, headings = await self._fetch_headings(client, context)
            if self._list_missing_headings(headings):
                tab, headings = await self._add_headings(client, context)
            row_builder = RowBuilder(headings, self.columns)
            writer = BatchWriter(
                context, client, spreadsheet_id, tab, headings, row_builder, self.timeout, self.settle_time
            )
            return await writer.write_batch(deliveries)

    def _build_client(self, context: DeliveryContext, quota: str | None = None) -> SheetsClient:
        """`quota` is counted in the ledger, to which `leadgate check` does not connect."""
        # Read on each use, so that only a worker needs the file, and a rotated key needs no restart.
        key = load_service_account_key(self.credentials.get_secret_value(), self._base_directory)
        context.rate_limiter.account_id = f"google-sheets {key.client_email}"
        identity = key.client_email + key.private_key.get_secret_value()
        grant = TokenGrant(key.token_uri, identity, key.build_token_form, timeout_seconds=self.timeout)
        tokens = get_token_cache(context, grant)

        async def send_request(method: str, url: URL, **options: Any) -> HttpResponse:
            async def send_with_token(token: str) -> HttpResponse:
                if quota:
                    await context.rate_limiter.acquire_slot(quota, "reads" if method == "GET" else "writes")
                headers = {"Authorization": f"Bearer {token}"}
                return await self.send_request(context, method, url, headers=headers, **options)

            return await tokens.send_authorized(send_with_token)

        spreadsheet_url = f"{self.base_url}/v4/spreadsheets/{_parse_spreadsheet(self.spreadsheet)['id']}"
        return SheetsClient(spreadsheet_url, key.client_email, send_request)

    async def _fetch_headings(self, client: SheetsClient, context: DeliveryContext) -> tuple[Tab, list[str]]:
        # A failure leaves the cache empty, since the tab may have been renamed.
        tab, expires_at = context.cache.pop("tab", (None, 0))
        if time.monotonic() >= expires_at:
            tab, expires_at = self._select_tab(await client.fetch_tabs()), time.monotonic() + _TAB_CACHE_SECONDS
        (headings,) = await client.fetch_rows(tab, [0])
        context.cache["tab"] = tab, expires_at
        return tab, headings

    def _select_tab(self, tabs: Sequence[Tab]) -> Tab:
        matches = tabs = [tab for tab in tabs if tab.column_count]
        if self.sheet:
            matches = [tab for tab in tabs if tab.title.strip().casefold() == self.sheet.strip().casefold()]
        elif tab_id := _parse_spreadsheet(self.spreadsheet)["gid"]:
            matches = [tab for tab in tabs if tab.id == int(tab_id)]
        if not matches:
            problem = f"There is no tab {self.sheet!r}" if self.sheet else "The tab in the URL does not exist"
            reason = f"{problem}. Set sheet to one of {', '.join(repr(tab.title) for tab in tabs)}."
            raise DeliveryError(Outcome(OutcomeKind.CREDENTIALS, "unknown tab", reason))
        return matches[0]

    def _list_missing_headings(self, headings: Sequence[str]) -> list[str]:
        missing = [heading for heading in self.columns if not find_closest_labels(heading, headings)]
        if not (headings or self.columns):
            missing += DEFAULT_HEADINGS + DEPENDENCY_HEADINGS * bool(self.after) + ("Kind",) * bool(self.kinds)
        return missing if any(map(is_id_heading, headings)) else [ID_HEADING, *missing]

    async def _add_headings(self, client: SheetsClient, context: DeliveryContext) -> tuple[Tab, list[str]]:
        """Write the missing headings to the right of all data, and return the tab and all its headings."""
        context.cache.pop("tab", None)  # Its `column_count` may be outdated.
        tab, headings = await self._fetch_headings(client, context)
        start_index, missing = (
            await client.find_unused_column(tab, len(headings)),
            self._list_missing_headings(headings),
        )
        if start_index and not headings:
            reason = f"The tab {tab.title!r} has data, and row 1 is blank. Put the headings in row 1."
            raise DeliveryError(Outcome(OutcomeKind.CREDENTIALS, "no headings", reason))
        if (extra_column_count := start_index + len(missing) - tab.column_count) > 0:
            await client.add_columns(tab, extra_column_count)
        await client.update_ranges(tab, {(0, start_index): [missing]})
        return tab, [*headings, *[""] * (start_index - len(headings)), *missing]


def _parse_spreadsheet(spreadsheet: str) -> re.Match[str]:
    if not (match := _SPREADSHEET_PATTERN.fullmatch(spreadsheet.strip())):
        raise ValueError("paste the URL from the browser's address bar, or the id that follows /d/ in it")
    return match
