"""Which S3 server gets the keys and the data, compared with botocore's choice."""

import re
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace
from servers.faults import refuse

boto3 = pytest.importorskip("boto3")
botocore = pytest.importorskip("botocore")

URL = "s3://bucket/key"
SERVICES = "[services s]\ns3 =\n  endpoint_url = https://services.invalid\n"


@pytest.fixture
def host_of(server, monkeypatch):
    """The host that an open asks for. The server stands in as the proxy, and refuses."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", server.url)
    headrace.configure(remote_retries=0)
    server.fault = refuse(502)

    def host_of(**options):
        """None for an error that came before any request."""
        server.log.clear()
        with pytest.raises((OSError, ValueError)):
            headrace.open(URL, **options)
        return server.log[0].target.removesuffix(":443") if server.log else None

    return host_of


@pytest.fixture
def write(tmp_path):
    (tmp_path / ".aws").mkdir()
    return lambda text, name="config": (tmp_path / ".aws" / name).write_bytes(text.encode())


@pytest.fixture(scope="module")
def new_session():
    """Its sessions share the descriptions of services, which are slow to load."""
    loader = botocore.loaders.create_loader()

    def new_session(**options):
        core = botocore.session.Session()
        core.register_component("data_loader", loader)
        return boto3.Session("id", "secret", botocore_session=core, **options)

    return new_session


def botocores_host(new_session, **options):
    def stop(request, **_):
        raise StopIteration(urlsplit(request.url).hostname)

    try:
        client = new_session(**options).client("s3")
        client.meta.events.register("before-sign", stop)
        client.get_object(Bucket="bucket", Key="key")
    except StopIteration as stopped:
        # The global host is another name of this region's.
        return stopped.value.replace("s3.amazonaws.com", "s3.us-east-1.amazonaws.com")
    except (botocore.exceptions.BotoCoreError, AttributeError, ValueError):
        return None


def some(*lines, most=3):
    return st.lists(st.sampled_from(lines), max_size=most, unique=True).map("\n".join)


PROFILE = some(
    "endpoint_url = https://profile.invalid",
    "  Endpoint_URL:https://odd.invalid  ",
    "# endpoint_url = https://comment.invalid",
    "services = s",
    "services=other",
    "ignore_configured_endpoint_urls = True",
    "use_fips_endpoint = true",
    "use_dualstack_endpoint = true",
    "s3 =\n\tuse_dualstack_endpoint = false",
    "s3 =\n  ; why\n\n  use_dualstack_endpoint=TRUE",
    "region = eu-west-1",
)
SECTION = st.one_of(
    st.tuples(
        st.sampled_from(
            ["[default]", "[profile default]", "[profile p]", '[profile  "p"] # x', "[DEFAULT]"]
        ),
        PROFILE,
    ),
    st.tuples(
        st.sampled_from(["[services s]", "[services 's']"]),
        some(
            "s3 =\n  endpoint_url = https://services.invalid",
            "S3=\r\n  a = b\r\n  endpoint_url=https://upper.invalid",
            "sts =\n  endpoint_url = https://sts.invalid",
        ),
    ),
).map("\n".join)
VARIABLES = {
    "AWS_ENDPOINT_URL": "https://general.invalid",
    "AWS_ENDPOINT_URL_S3": "https://specific.invalid",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true",
    "AWS_USE_FIPS_ENDPOINT": "false",
    "AWS_USE_DUALSTACK_ENDPOINT": "true",
    "AWS_DEFAULT_REGION": "us-west-2",
    "AWS_PROFILE": "p",
}


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    sections=st.lists(SECTION, max_size=4, unique_by=lambda text: text.partition("\n")[0]),
    credentials=st.just("") | PROFILE.map("[p]\n{}".format),
    variables=st.sets(st.sampled_from(list(VARIABLES)), max_size=2),
)
def test_any_configuration_leads_where_it_leads_botocore(
    host_of, write, new_session, sections, credentials, variables
):
    write("\n".join(sections))
    write(credentials, "credentials")
    with pytest.MonkeyPatch.context() as patch:
        for name in variables:
            patch.setenv(name, VARIABLES[name])
        expected, found = botocores_host(new_session), host_of()
    if expected is None and found is not None:
        # A fault in the files matters only if the endpoint depends on them.
        assert f"https://{found}" in [VARIABLES[name] for name in variables]
    elif found is None and expected is not None:
        # botocore passes over an endpoint that indentation has made part of another setting.
        assert "amazonaws" in expected
        assert "  Endpoint_URL" in "".join([*sections, credentials])
    else:
        assert found == expected


@pytest.mark.parametrize("variant", ["", "FIPS", "DUALSTACK", "FIPS DUALSTACK"])
def test_each_partition_has_botocores_hosts(host_of, new_session, monkeypatch, variant):
    for name in variant.split():
        monkeypatch.setenv(f"AWS_USE_{name}_ENDPOINT", "true")
    core = botocore.session.Session()
    regions = [
        core.get_available_regions("s3", name)[-1] for name in core.get_available_partitions()
    ]
    for region in (*regions, "fips-us-gov-west-1", "us-east-2-fips", "aws-global", "xx-new-1"):
        expected = botocores_host(new_session, region_name=region)
        # botocore's tables lack some dual-stack hosts that its own rules name.
        if expected is not None or "iso" not in region:
            assert host_of(region=region) == expected, region


def test_a_services_section_gets_the_keys_and_the_data(server, write, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    write(f"[default]\nservices = s\n[services s]\ns3 =\n  endpoint_url = {server.url}\n")
    with headrace.open(URL, "w", access_key_id="id", secret_access_key="secret") as file:
        file.write(b"private", 0)
    assert server.objects["/bucket/key"] == b"private"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[default]\nservices = s\n", "no section [services s]"),
        ("[default]\nservices = s\n[services s]\ns3 = https://a.invalid", "indented"),
        ("[default]\nservices = s\n[services s]\nendpoint_url = https://a.invalid", "indented"),
        (
            "[default]\nservices = s\n[services s]\ns3 =\nendpoint_url = https://a.invalid",
            "indented",
        ),
        (
            "[default]\nservices = s\n[services s]\ns3 =\n ENDPOINT_URL = https://a.invalid",
            "indented",
        ),
        ("[default]\ns3 =\n  endpoint_url = https://a.invalid", "indented"),
        ("[default]\noutput = json\n  endpoint_url = https://a.invalid", "indented"),
        ("[default]\nendpoint_url = a.invalid", "http or https"),
        ("[default]\nendpoint_url https//a.invalid", "line 2"),
        ("[default]\n[default]\nendpoint_url = https://a.invalid", "line 2 repeats"),
        ("endpoint_url = https://a.invalid", "line 1"),
        ("[default]\n\0endpoint_url = https://a.invalid", "not text"),
    ],
)
def test_an_endpoint_in_doubt_is_an_error(server, host_of, write, config, words):
    write(config)
    with pytest.raises(ValueError, match=re.escape(words)):
        headrace.open(URL, anonymous=True)
    assert server.log == []
    assert host_of(endpoint="https://given.invalid", anonymous=True) == "given.invalid"


def test_a_profile_that_is_missing_or_misnamed_does_not_lead_to_aws(host_of, write, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "p")
    assert host_of(access_key_id="id", secret_access_key="secret") is None
    write("[p]\n", "credentials")
    write("[p]\nendpoint_url = https://a.invalid")
    assert host_of() is None


def test_the_files_path_is_expanded_as_botocore_does(host_of, write, new_session, monkeypatch):
    write(f"[default]\nservices = s\n{SERVICES}", "other")
    monkeypatch.setenv("NAME", "other")
    for path in ("~/.aws/$NAME", "${HOME}/.aws/${NAME}"):
        monkeypatch.setenv("AWS_CONFIG_FILE", path)
        assert host_of() == botocores_host(new_session) == "services.invalid"


def test_a_session_brings_its_own_endpoint(host_of, write, new_session):
    write(
        "[default]\nendpoint_url = https://default.invalid\nregion = cn-north-1\n"
        f"[profile own]\nservices = s\n{SERVICES}[profile aws]\n"
        "[profile fips]\nuse_fips_endpoint = true\nuse_dualstack_endpoint = true\n"
        "region = us-west-2\n"
        "[profile secret]\nregion = us-iso-east-1\n"
    )
    for name in ("default", "own", "aws", "fips", "secret"):
        session = new_session(profile_name=name)
        expected = botocores_host(new_session, profile_name=name)
        for credentials in (session, session._session):
            assert host_of(credentials=credentials).removeprefix(
                "bucket."
            ) == expected.removeprefix("bucket.")
    session = new_session()
    session._session.set_default_client_config(
        botocore.config.Config(ignore_configured_endpoint_urls=True)
    )
    assert host_of(credentials=session) == "bucket.s3.cn-north-1.amazonaws.com.cn"


def test_a_sessions_endpoint_yields_to_an_option_or_an_inner_profile(host_of, write, new_session):
    write(
        "[default]\nendpoint_url = https://default.invalid\n"
        f"[profile own]\nservices = s\n{SERVICES}"
    )
    session = new_session(profile_name="own")
    with headrace.remote(endpoint="https://given.invalid"):
        assert host_of(credentials=session) == "given.invalid"
    with headrace.remote(credentials=session):
        assert host_of() == "services.invalid"
        assert host_of(profile="default") == "default.invalid"
    with headrace.remote(profile="default"):
        assert host_of(credentials=session) == "services.invalid"
