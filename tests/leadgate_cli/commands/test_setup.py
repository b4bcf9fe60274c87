"""`leadgate init`, `check`, `preview` and `send`."""

import json
import re

import pytest

from api.intake import create_intake_app
from blocks.registry import DESTINATION_LOADERS, parse_destination
from leadgate.config.loader import load_config
from leadgate.config.settings import load_settings
from leadgate.sources.registry import BUILT_IN_SOURCES, SOURCE_TYPES
from leadgate_cli.commands.init import DESTINATION_TEMPLATES
from tests.support.operator_fixtures import CONFIG, serve_app

# Values that are valid for every URL setting and every type of secret.
URL, SECRET = "https://crm.example", "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"


async def run_init(cli, monkeypatch, crm):
    result = await cli("init", "--source", *SOURCE_TYPES, "--crm", crm, "--force")
    for name in re.findall(r"(\w+)=…", result.out):
        monkeypatch.setenv(name, URL if name.endswith("URL") else SECRET)


@pytest.mark.parametrize("crm", DESTINATION_TEMPLATES)
async def test_init_writes_a_config_with_valid_commented_examples(cli, config_file, monkeypatch, crm):
    await run_init(cli, monkeypatch, crm)
    config_file.write_text(re.sub(r"(?m)^# (?=\w+ = |\[)", "", config_file.read_text()))

    config = load_config(config_file)

    assert set(config.sources) == {*SOURCE_TYPES, *BUILT_IN_SOURCES}
    block = parse_destination(config, config.routes["typeform"][0])
    assert isinstance(block, DESTINATION_LOADERS[crm]())


async def test_init_does_not_overwrite_an_existing_file(cli, config_file):
    before = config_file.read_text()

    assert "--force" in (await cli("init")).err
    assert "Use one of typeform" in (await cli("init", "--force", "--source", "typo")).err
    assert config_file.read_text() == before


async def test_init_does_not_modify_the_config_in_another_directory(cli, config_file, monkeypatch):
    (config_file.parent / "addresses.env").write_text(f"LEADGATE_CONFIG_OF_UP={config_file}")
    (working_directory := config_file.parent / "empty").mkdir()
    monkeypatch.chdir(working_directory)
    monkeypatch.delenv("LEADGATE_CONFIG")
    assert load_settings().config == config_file

    result = await cli("init", "--crm", "hubspot", "--force")

    assert "Put these in .env:\n  HUBSPOT_TOKEN=…" in result.out
    assert "HUBSPOT_TOKEN" in (working_directory / "leadgate.toml").read_text()
    assert config_file.read_text() == CONFIG


async def test_check_warns_when_the_leads_source_has_no_destination(cli, config_file):
    local = '[destinations.{}]\ntype = "local"\n'
    config_file.write_text(local.format("a"))
    assert "/v1/leads" not in (await cli("check")).err

    config_file.write_text(local.format("a") + local.format("b"))
    result = await cli("check")

    assert result.code == 0
    assert "[sources.leads]" in result.err


async def test_sample_of_every_source_type_is_accepted(ledger, cli, monkeypatch):
    await run_init(cli, monkeypatch, "HubSpot")
    async with serve_app(create_intake_app) as url:
        monkeypatch.setenv("LEADGATE_INTAKE_URL", url)
        for name in (*SOURCE_TYPES, *BUILT_IN_SOURCES):
            assert (await cli("send", name)).code == 0, name

    stored = await ledger.db.fetch_rows("SELECT source FROM events ORDER BY id")
    assert [row.source for row in stored] == [*SOURCE_TYPES, *BUILT_IN_SOURCES]


async def test_send_reports_a_duplicate_a_refusal_and_an_unreachable_intake(ledger, cli, monkeypatch, tmp_path):
    body = tmp_path / "lead.json"
    body.write_text('{"email": "ada@example.com"}')
    async with serve_app(create_intake_app) as url:
        monkeypatch.setenv("LEADGATE_INTAKE_URL", url)
        await cli("send", "leads", body)
        assert (await cli("send", "leads", body, "--json")).json["answer"]["duplicate"]
        refused = await cli("send", "events", body)

    assert refused.code == 1
    assert "eventId" in refused.out
    assert "Start `leadgate up`" in (await cli("send", "leads")).err


@pytest.mark.parametrize(
    "body",
    [
        '\ufeff{"submission_id": "s1", "E-mail": "Ada@example.com", "Company": "Engines"}',
        "submission_id=s1&E-mail=Ada%40example.com&Company=Engines\n",
        "".join(
            f'--x\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
            for name, value in [("submission_id", "s1"), ("E-mail", "Ada@example.com"), ("Company", "Engines")]
        )
        + "--x--\r\n",
    ],
)
async def test_preview_needs_no_ledger_and_no_crm(cli, tmp_path, body):
    (tmp_path / "body").write_bytes(body.encode())

    [report] = (await cli("preview", "form", tmp_path / "body", "--json")).json

    assert (report["key"], report["lead"]["email"]) == ("s1", "ada@example.com")
    assert report["properties"]["company"] == "Engines"


async def test_preview_reports_why_a_body_would_be_rejected(cli, tmp_path):
    (tmp_path / "body").write_text(json.dumps({"Telefon": "1"}))

    result = await cli("preview", "form", tmp_path / "body")

    assert result.code == 1
    assert "rejected" in result.out
    assert "Telefon" in result.out
    assert "No such file" in (await cli("preview", "form", tmp_path / "missing")).err
