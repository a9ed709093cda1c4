"""Keys from roles, processes and sign-ins: which are chosen, and what a failure says."""

import logging
import random
import time

import botocore.credentials
import botocore.loaders
import botocore.session
import botocore.utils
import pytest

import headrace
from roles import ARN, START_URL, URL, keys_text, machine, process_text  # noqa: F401
from servers.faults import refuse, when
from servers.identity import ROLES, SECRET, scope_of

# ruff: noqa: F811

SSO = "sso_account_id = 123456789012\nsso_role_name = reader\n"
PORTAL = f"sso_start_url = {START_URL}\nsso_region = us-west-2\n"


def test_a_pod_signs_with_its_web_identity_and_fetches_once(machine, blob):
    machine.be_a_pod()
    for number in range(300):
        machine.server.objects[f"/bucket/{number}"] = b"x"
    headrace.read_files([f"s3://bucket/{number}" for number in range(300)], bytearray(300 * 4096))
    assert bytes(headrace.load(URL, "cpu")) == blob
    assert machine.signers() == {"pod+signed"}
    assert machine.server.log[-1].headers["x-amz-security-token"] == "token-0"
    assert len(machine.identity.log) == 1


def test_a_container_shows_its_token(machine, monkeypatch):
    machine.be_a_container()
    machine.export(CONTAINER_AUTHORIZATION_TOKEN="variable")
    assert machine.scope()[0] == "container+variable"
    machine.export(CONTAINER_AUTHORIZATION_TOKEN_FILE=machine.write("secret", "file"))
    assert machine.scope()[0] == "container+file"

    fetcher = botocore.utils.ContainerMetadataFetcher
    monkeypatch.setattr(fetcher, "IP_ADDRESS", machine.identity.address)
    assert fetcher().full_url("") == machine.identity.url
    monkeypatch.delenv("AWS_CONTAINER_CREDENTIALS_FULL_URI")
    machine.export(CONTAINER_CREDENTIALS_RELATIVE_URI="/container")
    assert machine.scope()[0] == "container+file"
    assert len(machine.identity.log) == 3


@pytest.mark.parametrize(
    ("zone", "region"), [("eu-north-1b", "eu-north-1"), ("us-west-2-lax-1a", "us-west-2")]
)
def test_an_instance_gives_its_role_and_its_region_unless_one_is_named(machine, zone, region):
    machine.be_an_instance()
    machine.identity.zone = zone
    assert machine.scope() == ("instance", region)
    assert len(machine.server.log) == 1
    assert machine.scope(region="given-1") == ("instance", "given-1")
    machine.configure("[default]\nregion = us-east-1\n")
    assert machine.scope() == ("instance", "us-east-1")


def test_a_bucket_is_followed_away_from_the_instances_region(machine):
    machine.be_an_instance()
    machine.server.fault = when(
        lambda request: scope_of(request, "s3")[1] != "us-east-1",
        refuse(301, x_amz_bucket_region="us-east-1"),
    )
    assert machine.scope() == ("instance", "us-east-1")


def test_a_role_is_assumed_in_the_region_that_the_command_line_would_use(machine):
    machine.be_an_instance()
    machine.configure(f"[default]\nrole_arn = {ARN}r\ncredential_source = Ec2InstanceMetadata\n")

    def regions(**options):
        return machine.scope(**options)[1], scope_of(machine.identity.log[-1], "sts")[1]

    assert regions() == ("eu-north-1",) * 2
    machine.export(DEFAULT_REGION="us-west-1", REGION="us-west-2")
    assert regions() == ("us-west-2",) * 2
    assert regions(region="eu-west-3") == ("eu-west-3",) * 2
    assert machine.signers() == {"r+instance"}


def test_roles_form_a_chain_from_a_sign_in(machine):
    machine.sign_in("work")
    machine.export(REGION="eu-west-1")
    machine.configure(
        f'[profile "my top"]\nrole_arn = {ARN}top\nsource_profile = middle\n'
        f"[profile middle]\nrole_arn = {ARN}middle\nsource_profile = base\n"
        f"[profile base]\nsso_session = work\n{SSO}[sso-session work]\n{PORTAL}"
    )
    assert machine.scope(profile="my top")[0] == "top+middle+sso+reader+bearer"


def test_aws_profile_beats_the_older_variable(machine):
    machine.configure(f"[profile a]\n{process_text('a')}[profile b]\n{process_text('b')}")
    machine.export(PROFILE="a", DEFAULT_PROFILE="b")
    assert machine.scope()[0] == "a"
    machine.export(PROFILE="")
    assert machine.scope()[0] == "b"


def test_a_changed_profile_is_noticed(machine):
    for name in ("first", "second"):
        machine.configure(f"[default]\n{process_text(name)}")
        assert machine.scope()[0] == name


def test_older_tools_files_are_the_last_resort(machine):
    machine.patch.delenv("BOTO_CONFIG")
    machine.write(".boto", f"[Credentials]\n{keys_text('boto')}")
    assert machine.scope()[0] == "boto"


def test_an_mfa_role_takes_the_command_lines_keys_and_never_prompts(machine):
    machine.configure(
        f"[default]\n{keys_text('base')}role_arn = {ARN}guarded\nsource_profile = default\n"
        "mfa_serial = arn:aws:iam::123456789012:mfa/me\nregion = eu-west-1\n"
    )
    with pytest.raises(PermissionError, match="MFA code"):
        headrace.open(URL)
    assert machine.identity.log == machine.server.log == []

    provider = botocore.session.Session().get_component("credential_provider")
    provider = provider.get_provider("assume-role")
    provider.cache = botocore.utils.JSONFileCache(str(machine.home / ".aws/cli/cache"))
    provider._prompter = lambda prompt: "123456"
    provider.load().get_frozen_credentials()
    assert machine.scope()[0] == "guarded+base"
    assert len(machine.identity.log) == 1


def test_no_keys_reach_the_disk_or_the_log(machine, caplog):
    machine.be_a_pod()
    with caplog.at_level(logging.DEBUG):
        assert machine.scope()[0] == "pod+signed"
    assert SECRET not in caplog.text
    assert [path.name for path in machine.home.rglob("*")] == ["token"]


def refusing_sts(machine):
    machine.be_a_pod("forbidden")
    return "AWS_WEB_IDENTITY_TOKEN_FILE.*AccessDenied.*the trust policy says no"


def absent_token(machine):
    machine.be_a_pod()
    (machine.home / "token").unlink()
    return "AWS_WEB_IDENTITY_TOKEN_FILE.*No such file.*token"


def garbled_reply(machine):
    machine.be_a_pod()
    machine.identity.fault = lambda request, reply: reply.refuse(200, reply.body[:-9])
    return "cannot be parsed"


def failing_process(machine):
    machine.configure("[default]\n" + process_text("id", "echo it is locked >&2; exit 1"))
    return "credential_process of the profile 'default'.*it is locked"


def expired_sign_in(machine):
    machine.sign_in(START_URL, -60)
    machine.configure(f"[default]\n{SSO}{PORTAL}")
    return "SSO.*expired"


def absent_login(machine):
    machine.configure("[default]\nlogin_session = arn:aws:iam::123456789012:user/me\n")
    return "login_session"


def unfinished_sign_in(machine):
    machine.configure(f"[default]\n{PORTAL}")
    return "sso_start_url.*finds no keys"


def empty_container(machine):
    machine.be_a_container()
    machine.identity.fault = refuse(200, b"{}")
    return "AWS_CONTAINER_CREDENTIALS_FULL_URI.*lacks 'AccessKeyId'"


def failing_instance(machine):
    machine.be_an_instance()
    machine.identity.fault = when(lambda request: request.path.endswith("worker"), refuse(500))
    return "metadata service gives no keys"


def busy_instance(machine):
    machine.be_an_instance()
    machine.identity.fault = when(lambda request: request.path.endswith(ROLES), refuse(429))
    return "metadata service gives no keys"


def silent_instance(machine):
    machine.be_an_instance()
    machine.identity.fault = when(lambda request: request.path.endswith(ROLES), stall)
    return "metadata service gives no keys"


def stall(_request, _reply):
    time.sleep(1.2)  # botocore waits for a second


@pytest.mark.parametrize(
    "set_up",
    [
        silent_instance,
        refusing_sts,
        absent_token,
        garbled_reply,
        failing_process,
        expired_sign_in,
        absent_login,
        unfinished_sign_in,
        empty_container,
        failing_instance,
        busy_instance,
    ],
)
def test_a_role_that_cannot_be_used_says_why_and_nothing_is_sent(machine, set_up):
    with pytest.raises(PermissionError, match=set_up(machine)) as caught:
        headrace.open(URL)
    assert SECRET not in str(caught.value)
    assert machine.server.log == []
    assert machine.scope(anonymous=True) == (None, None)


def test_a_role_that_is_mended_works_at_once(machine):
    absent_token(machine)
    with pytest.raises(PermissionError):
        headrace.open(URL)
    machine.write("token", "late")
    assert machine.scope()[0] == "pod+late"


@pytest.mark.parametrize("fault", [None, refuse(200, b"<html>Sign in</html>"), refuse(503)])
def test_without_a_role_requests_go_unsigned_after_one_look(machine, fault):
    machine.be_an_instance()
    machine.identity.instance_role, machine.identity.fault = None, fault
    assert machine.scope(anonymous=True) == (None, None)
    assert machine.identity.log == []
    assert machine.scope() == (None, None)
    looks = len(machine.identity.log)
    assert machine.scope(region="other-1") == (None, None)
    machine.server.fault = refuse(403)
    with pytest.raises(PermissionError, match="403"):
        headrace.open(URL)
    assert len(machine.identity.log) == looks > 0


def test_a_public_bucket_that_refuses_the_role_is_read_unsigned_with_few_fetches(machine):
    machine.be_a_container()
    machine.server.fault = when(lambda request: "authorization" in request.headers, refuse(403))
    for _ in range(30):
        assert machine.scope() == (None, None)
    assert len(machine.identity.log) <= 7


def test_the_addressing_style_comes_from_the_option_the_session_or_the_profile(machine):
    boto3 = pytest.importorskip("boto3")
    machine.patch.setenv("http_proxy", machine.server.url)
    machine.export(ENDPOINT_URL_S3="http://store.invalid")
    machine.server.fault = refuse(404)

    def host(**options):
        with pytest.raises(FileNotFoundError):
            headrace.open(URL, **options)
        return machine.server.log[-1].headers["host"]

    plain = boto3.Session("id", "secret")
    assert host() == host(credentials=plain) == "store.invalid"
    machine.configure("[default]\ns3 =\n  addressing_style = virtual\n")
    assert host() == host(credentials=boto3.Session("id", "secret")) == "bucket.store.invalid"
    assert host(addressing_style="path") == host(credentials=plain) == "store.invalid"
    with pytest.raises(ValueError, match="auto, path or virtual"):
        headrace.open(URL, addressing_style="host")


def random_profile(draw, machine, tag):
    settings = [
        (0.4, keys_text(tag)),
        (0.15, f"aws_session_token = {tag}-token\n"),
        (0.05, f"aws_security_token = {tag}-older\n"),
        (0.25, process_text(f"{tag}-process")),
        (0.1, f"web_identity_token_file = {machine.write('profiles-token', 'own')}\n"),
        (0.1, SSO + PORTAL),
    ]
    source = draw.choice(
        ["source_profile = default", "source_profile = p", "credential_source = EcsContainer"]
    )
    settings.append((0.2, f"role_arn = {ARN}{tag}\n{source}\n"))
    return "".join(text for odds, text in settings if draw.random() < odds)


def set_up_at_random(draw, machine):
    """Returns the profile to give as an option, or None."""
    config = ["default", draw.choice(["profile p", "profile 'p'"])]
    for file, sections in ("config", config), ("credentials", ["default", "p"]):
        texts = [
            f"[{section}]\n{random_profile(draw, machine, f'{file}-{name}')}"
            for section, name in zip(sections, ("default", "p"), strict=True)
            if draw.random() < 0.7
        ]
        machine.write(f".aws/{file}", "".join(texts))
    machine.sign_in(START_URL)
    for odds, change in (
        (0.15, lambda: machine.export(ACCESS_KEY_ID="variable", SECRET_ACCESS_KEY="secret")),
        (0.1, lambda: machine.export(SECRET_ACCESS_KEY="alone")),
        (0.2, lambda: machine.export(SESSION_TOKEN="newer")),
        (0.1, lambda: machine.export(SECURITY_TOKEN="older")),
        (0.3, lambda: machine.export(PROFILE="p")),
        (0.2, machine.be_a_pod),
        (0.4, machine.be_a_container),
        (0.5, machine.be_an_instance),
    ):
        if draw.random() < odds:
            change()
    return "p" if draw.random() < 0.3 else None


def outcome(key_id, token):
    """The mock numbers its own tokens."""
    return key_id, "issued" if token and token.startswith("token-") else token


def botocores_outcome(profile, loader):
    session = botocore.session.Session(profile=profile)
    session.register_component("data_loader", loader)
    try:
        credentials = session.get_credentials()
        keys = credentials and credentials.get_frozen_credentials()
    except botocore.exceptions.BotoCoreError:
        return "error"
    return outcome(keys.access_key, keys.token) if keys else (None, None)


def test_any_configuration_gives_botocores_keys(machine):
    machine.export(DEFAULT_REGION="eu-west-1")
    loader, kinds = botocore.loaders.create_loader(), set()
    for seed in range(40):
        with pytest.MonkeyPatch.context() as machine.patch:
            profile = set_up_at_random(random.Random(seed), machine)
            expected = botocores_outcome(profile, loader)
            try:
                key_id, _ = machine.scope(profile=profile)
                found = outcome(key_id, machine.server.log[-1].headers.get("x-amz-security-token"))
            except PermissionError:
                found = "error"
        # Keys in variables are enough here, even beside the name of a profile that does not exist.
        assert found == expected or (expected, found[0]) == ("error", "variable"), seed
        kinds.add(found)
    assert len(kinds) > 15
