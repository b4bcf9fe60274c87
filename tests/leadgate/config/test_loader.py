import subprocess
import sys
from pathlib import Path

import pytest

from leadgate.config.loader import load_config, parse_config
from leadgate.domain.errors import ConfigError
from tests.support.paths import REPOSITORY_ROOT

PATH = Path("leadgate.toml")
FORM = '[sources.form]\ntype = "generic"\nsecret = "s3cret"\n'
PUBLIC = '[sources.form]\ntype = "generic"\npublic = true\n'
CRM = '[destinations.crm]\ntype = "hubspot"\n'
EVENTS = '[sources.events]\ndestination = "billing"\n'
HTTP = '[destinations.billing]\ntype = "http"\n'
ALSO = '[[rules]]\nwhen = { consent = true }\nalso = "billing"\n'


@pytest.mark.parametrize(
    ("text", "routes"),
    [
        ("", {"leads": "local", "events": "local"}),
        (FORM + CRM, {"leads": "crm", "events": "local", "form": "crm"}),
        (EVENTS + CRM + HTTP, {"leads": "crm", "events": "billing"}),
        (CRM + HTTP, {"events": "local"}),
        (ALSO + CRM + HTTP, {"leads": "crm", "events": "local"}),
        (ALSO + HTTP, {"events": "local"}),
        ('[[rules]]\nwhen = { country = "EU" }\ndestination = "crm"\n' + CRM + HTTP, {"events": "local"}),
    ],
)
def test_each_source_gets_a_destination(text, routes):
    assert parse_config(text, PATH).routes == {source: (name,) for source, name in routes.items()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sources.form", "not valid TOML"),
        ("[source.form]", "source: unknown key; the keys here are sources"),
        ('[sources."my form"]', "sources.my form: name it with"),
        ('[sources.form]\ntype = "typefrom"', "sources.form.type: use one of typeform, stripe"),
        ('[sources.form]\ntype = "tally"', "sources.form.secret: this key is required"),
        ('[sources.form]\ntype = "tally"\nsecert = "s3cret"', "sources.form.secert: unknown key"),
        ('[sources.form]\ntype = "generic"', "sources.form: add a secret, or public = true"),
        (FORM.replace("s3cret", " "), "sources.form.secret: it is empty"),
        (FORM.replace('"s3cret"', "[]"), "sources.form.secret: the list is empty"),
        (FORM.replace('"s3cret"', "1234"), "sources.form.secret: write it in quotes"),
        (FORM.replace("s3cret", "${LEADGATE_UNSET}"), "secret: LEADGATE_UNSET is not set"),
        (FORM.replace("s3cret", "${LEADGATE_A}${LEADGATE_B}"), "secret: LEADGATE_B is not set"),
        (FORM.replace("generic", "standard-webhooks").replace("3", "3!"), "secret: a Standard"),
        (FORM.replace("generic", "meta"), "sources.form.verify_token: this key is required"),
        (FORM + "public = true", "a public form checks no secret"),
        (FORM + 'redirect = "https://example.com"', "redirect applies only with public = true"),
        (FORM + 'fields = { compnay = "x" }', "fields: 'compnay' is not a field of a lead"),
        (FORM + 'phone_region = "UK"', "phone_region: use a two-letter country code"),
        (PUBLIC + 'origins = ["example.com"]', "write an origin such as"),
        (PUBLIC + 'redirect = "/thanks"', "redirect: write a whole URL"),
        (PUBLIC + 'rate_limit = "fast"', "rate_limit: write a rate"),
        (FORM + 'destination = "crm"', "'crm' is not declared"),
        (FORM + 'destination = ["local", "crm"]', "destination: 'crm' is not declared"),
        (FORM + "destination = []", "destination: the list is empty"),
        (FORM + "mapping.crm = {}", "sources.form.mapping: 'crm' is not declared"),
        (FORM + CRM + HTTP, "sources.form.destination: several destinations"),
        (EVENTS.replace("billing", "crm") + CRM, "events hold no person"),
    ],
)
def test_a_config_error_names_the_file_the_key_and_the_remedy(text, message):
    with pytest.raises(ConfigError) as caught:
        parse_config(text, PATH)

    assert str(caught.value).startswith("leadgate.toml: ")
    assert message in str(caught.value)
    assert "s3" not in str(caught.value)


def test_a_bom_crlf_and_vendor_spellings_are_accepted(tmp_path, monkeypatch):
    monkeypatch.setenv("ADS_KEY", "from-env\n")
    text = '[sources.ads]\ntype = " Google Ads"\nsecret = ["${ADS_KEY}", "old"]\n'
    text += 'fields = { "Job Title" = "Métier" }\n'
    (tmp_path / PATH).write_text(text, encoding="utf-8-sig", newline="\r\n")

    source = load_config(tmp_path / PATH).sources["ads"]

    assert (source.secrets, source.fields) == (["from-env", "old"], {"job_title": "Métier"})
    assert "from-env" not in repr(source)


def test_a_destination_that_a_rule_names_is_not_a_default():
    with pytest.raises(ConfigError, match=r"sources\.form\.destination: a rule chooses the leads"):
        parse_config(FORM + ALSO + HTTP, PATH)

    config = parse_config(FORM + ALSO.replace("also", "destination") + HTTP, PATH)

    assert config.routes["form"] == ()


def test_a_route_is_deduplicated_and_determines_the_source_digest():
    configs = [
        parse_config(f"{FORM.replace('s3cret', secret)}destination = {names}\n{CRM}", PATH)
        for names, secret in [(["crm", "local", "crm"], "a"), (["crm", "local"], "b"), (["crm"], "b")]
    ]

    assert configs[0].routes["form"] == ("crm", "local")
    assert configs[0].source_digests == configs[1].source_digests != configs[2].source_digests


def test_only_the_default_file_may_be_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert load_config(None).sources.keys() == {"leads", "events"}
    with pytest.raises(ConfigError, match="LEADGATE_CONFIG"):
        load_config(tmp_path / "other.toml")


def test_validation_imports_no_unused_destination_type_and_no_slow_library():
    libraries = {"aiohttp", "apprise", "httpx", "jinja2", "phonenumbers", "nameparser", "email_validator", "prefect"}
    code = f"""import sys, blocks.config_validation, blocks.registry
assert "blocks.salesforce" not in sys.modules
for load_model in blocks.registry.DESTINATION_LOADERS.values():
    load_model()
print(sorted({libraries} & sys.modules.keys()))"""

    output = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, timeout=60)

    assert output.strip() == b"[]"
