"""Knobs as administrators write them, and what the daemon goes by while one is wrong."""

from dataclasses import replace

import pytest

from condor_tether.condor import conditions, config, config_files
from condor_tether.condor.bindings import htcondor
from condor_tether.daemon import settings
from condor_tether.handles import Account
from condor_tether.knobs import Settings
from condor_tether.linux import accounts
from condor_tether.ownership.model.policy import Policy

GOOD = Settings(mode="enforce", exempt_users=("backup",))


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Read these lines through the bindings."""
    file = tmp_path / "site.conf"
    monkeypatch.setenv("CONDOR_CONFIG", str(file))
    monkeypatch.setattr(config_files, "files", lambda seconds: [file])
    monkeypatch.setattr(config, "load_apart", config.load)
    monkeypatch.setattr(settings, "LAST_GOOD", tmp_path / "settings.json")

    def load(text, read=config.load):
        file.write_text(f"UID_DOMAIN = pool.test\n{text}\n", "utf-8", "surrogateescape")
        htcondor.reload_config()
        return read()

    return load


@pytest.mark.parametrize(
    ("knob", "text", "value"),
    [
        *(("stall_after", text, 900) for text in ("15*60", "15 * $(MINUTE)", "0900", "+900", "9e2", "900.5")),
        ("stall_after", "max({60, $(HOUR) / 2})", 1800),
        ("stall_after", 'ifThenElse("$(UID_DOMAIN)" == "pool.test", 7, 8)', 7),
        *(("remove_ipc", text, True) for text in ("TRUE", "yes", "T", "1", "2 > 1", "!false")),
        *(("remove_ipc", text, False) for text in ("False", "No", "f", "0", "true && false", "")),
        ("peers", "10.1.0.*, 10.*.*  10.2.0.0/255.255.0.0", ("10.1.0.0/24", "10.0.0.0/8", "10.2.0.0/255.255.0.0")),
        ("peers", "fd00:1:* [fd00::1] [fd00::]/64", ("fd00:1::/32", "fd00::1", "fd00::/64")),
        ("peers", "*.example.org node* 3com.example.org", ("*.example.org", "node*", "3com.example.org")),
        ("peers", "*", ("0.0.0.0/0", "::/0")),
        ("exempt_users", "alice@Pool.Test bob@ad.example.org", ("alice@Pool.Test", "bob@ad.example.org", "alice")),
        ("exempt_users", r"AD\alice, josé host$", (r"AD\alice", "josé", "host$")),
        ("exempt_groups", "@staff, %wheel 50", ("staff", "wheel", "50")),
        ("journal", "/var/caf\udce9", "/var/caf\udce9"),
    ],
)
def test_accepted(load, knob, text, value):
    loaded = load(f"tether_{knob} = {text}")
    assert (loaded.errors, getattr(loaded.settings, knob)) == ([], value)


@pytest.mark.parametrize(
    ("knob", "text"),
    [
        *(("STALL_AFTER", text) for text in ("15m", "5 5", '"5"', "1/0", "soon", "1 - 2", "1) + (2", 'real("inf")')),
        *(("MIN_UID", text) for text in ("1.000", "1,000")),
        *(("REMOVE_IPC", text) for text in ("maybe", '"true"', "undefined")),
        *(("PEERS", text) for text in ("10.1.0.11-13", "10.1.0.1*", "10.*.0.1", "n[1-3]", "10.1.0.300", "n1 # n2")),
        *(("EXEMPT_USERS", text) for text in ("alice # not bob", '"alice"', "alice;bob", "ali*", "@staff", "\udce9")),
        *(("ENFORCE_IF", text) for text in ('Owner = "alice"', "a) || (b", "true # all")),
    ],
)
def test_refused(load, knob, text):
    [error] = load(f"TETHER_{knob} = {text}").errors
    assert error.startswith(f"TETHER_{knob} = {text!r} in ")
    assert "is not valid" in error


@pytest.mark.parametrize(
    ("line", "hint", "may_spare"),
    [
        ("TETHER_EXEMPT_USER = alice", "Write TETHER_EXEMPT_USERS", True),
        ("TETHER_EXEMPT_USER = $(TETHER_EXEMPT_USER) alice\n# $(TETHER_EXEMPT_USER)", "TETHER_EXEMPT_USERS", True),
        ("TEHTER_EXEMPT_GROUPS = staff", "Write TETHER_EXEMPT_GROUPS", True),
        ("CONDOR_TETHER_MODE = audit", "Write TETHER_MODE", True),
        ("TETHER.MODE = audit", "Write TETHER_MODE", True),
        ("STARTD.TETHER_MODE = audit", "Drop the prefix", True),
        ("TETHER_DISABLE = true", "Remove it", True),
        ("tether_sweep_intervall = 5", "Write TETHER_SWEEP_INTERVAL", False),
    ],
)
def test_a_name_that_sets_nothing(load, line, hint, may_spare):
    loaded = load(line)
    [error] = loaded.errors
    assert (error.split()[0], hint in error, loaded.may_spare_more) == (line.split()[0], True, may_spare)


@pytest.mark.parametrize(
    "text",
    [
        "TETHER_WORKERS = n1\nTETHER_PEERS = $(TETHER_WORKERS)",
        "TETHER_PILOT = 1\nif defined TETHER_PILOT\nTETHER_MODE = enforce\nendif",
        "TETHER_ENVIRONMENT = A=1\nSTARTER.TETHER_HOOK_PREPARE_JOB = /x\nMASTER_TETHER_BACKOFF_CEILING = 1",
        "TOOL.TETHER_MODE = audit\nTETHER_GONE =",
    ],
)
def test_names_that_something_reads(load, text):
    assert load(text).errors == []


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("Owner == alice", "takes alice"),
        ("Owner =!= 'alice'", "takes alice"),
        ("RequestCpus > 1 && alice != MY.Owner", "takes alice"),
        ('!member(Owner, {"bob", alice})', "takes alice"),
        ('User != "alice"', "every job"),
        ('Owner != "alice@pool.test"', "every job"),
        ('Owner != "alice" || Owner != "bob"', "every job"),
    ],
)
def test_a_condition_that_does_not_spare_whom_it_names(load, expression, fault):
    loaded = load(f"TETHER_ENFORCE_IF = {expression}")
    assert (fault in loaded.errors[0], loaded.may_spare_more) == (True, True)


@pytest.mark.parametrize(
    "expression",
    [
        "false",
        r'"Owner == \"alice\""',
        '"Owner == alice"',
        'Owner == "alice" && Owner == "bob"',
        'User == "alice"',
        'Owner == "alice@pool.test"',
        "Owner == 2001",
        'TARGET.Owner == "alice"',
        'stringListMembr(Owner, "alice,bob")',
        "RequestCpus > 8 && RequestCpus < 4",
    ],
)
def test_a_condition_that_is_never_true(expression):
    assert (conditions.mistake(expression, "pool.test"), conditions.never_true(expression, "pool.test")) == (None, True)


@pytest.mark.parametrize(
    "expression",
    [
        "true",
        'true || Owner == "alice"',
        'owner == "alice" && MY.WantTether =!= false',
        'member(Owner, {"alice", "bob"})',
        '!stringListMember(Owner, "alice, bob")',
        'User == "alice@pool.test"',
        'Owner == "alice@ad.example.org"',
        "Owner == AcctGroupUser || Owner == MY.Sponsor",
        "AcctGroup =!= undefined",
        'regexp("^cms[0-9]+$", Owner)',
        'substr(Owner, 0, 3) == "cms" && size(Owner) == 9',
        "RequestCpus > 4 && RequestCpus < 6 && JobUniverse =?= 11",
        "ClusterId % 100 == 37 && ClusterId > 5000",
        "time() > 4000000000",
        'Cmd == "/bin/Owner == alice"',
        'member("gpu", Needs)',
        'split(User, "@")[0] == "alice"',
        " && ".join(f"A{number} == {number}" for number in range(20)),
    ],
)
def test_a_sound_condition(expression):
    assert (conditions.mistake(expression, "pool.test"), conditions.never_true(expression, "pool.test")) == (
        None,
        False,
    )


@pytest.mark.parametrize(
    ("lines", "change"),
    [
        ("TETHER_PEER_PORT = 297", {}),
        ("TETHER_MODE = audit", {"mode": "audit"}),
        ("TETHER_MODE = audti", {"mode": "audit"}),
        ("TETHER_EXEMPT_USER = alice", {"mode": "audit"}),
        ("TETHER_EXEMPT_USERS = 'alice'", {"mode": "audit"}),
        ("TETHER_ENFORCE_IF = Owner =!= alice", {"mode": "audit"}),
        ("TETHER_EXEMPT_USERS = alice", {"exempt_users": ("backup", "alice")}),
        ("TETHER_EXEMPT_GROUPS = staff\nTETHER_MIN_UID = 5000", {"exempt_groups": ("staff",), "min_uid": 5000}),
        ("TETHER_MIN_UID = 500\nTETHER_KILL_GRACE = 60\nTETHER_REMOVE_IPC = true", {"kill_grace": 60}),
        ('TETHER_ENFORCE_IF = Owner == "bob"', {"enforce_if": 'Owner == "bob"'}),
    ],
)
def test_while_a_knob_is_wrong_the_daemon_spares_what_the_old_or_the_new_lines_would(load, lines, change):
    text = f"TETHER_MODE = enforce\nTETHER_GUESTS = sometimes\n{lines}"
    assert load(text, lambda: settings.load(config.Config(GOOD))).settings == replace(GOOD, **change)
    assert settings.saved() is None


def test_while_a_knob_is_wrong_the_daemon_does_not_choose_between_two_conditions(load):
    text = 'TETHER_MODE = enforce\nTETHER_GUESTS = sometimes\nTETHER_ENFORCE_IF = Owner == "bob"'
    before = config.Config(replace(GOOD, enforce_if='Owner == "alice"'))
    assert load(text, lambda: settings.load(before)).settings.mode == "audit"


def test_ids_exempt_as_names_do():
    policy = Policy(Settings(exempt_users=("2001",)))
    assert [bool(policy.exemption(Account("someone", uid))) for uid in (2001, 2002)] == [True, False]
    assert accounts.look_up("root", ("0", "4242")).groups == ("0",)
