"""What the sensors must report of ssh. The real ones and the simulation's both run these tests, each with its `stage`.

A stage has one job on n1, which is the only holding and is called "job". Its logins lead to n2, and jump through n3.
"""

from dataclasses import replace

from condor_tether.ownership.model.facts import About, Party, Program, Question

CLIENTS, RELAYED = Question(About.CLIENTS), Question(relayed=True)
SSH, PROXY = Party(Program.SSH, "job"), Party(Program.OTHER, "job")
MASTER = replace(SSH, is_master=True, is_reachable=True)


def gist(party):
    """Without what is only there for a closer look at a process that no current run holds."""
    clients = sorted(map(gist, party.clients), key=lambda client: client.marker or "")
    serves = party.serves and gist(party.serves)
    return replace(party, seen=None, starter=None, inbound=party.inbound and "a login", serves=serves, clients=clients)


def test_a_plain_client_and_one_behind_a_proxy(stage):
    assert gist(stage.opener(stage.log_in())) == SSH
    assert gist(stage.opener(stage.log_in(route="proxy"))) == replace(PROXY, serves=SSH)
    assert gist(stage.opener(stage.log_in(route="proxy", control="shared"))) == replace(PROXY, serves=MASTER)


def test_a_master_is_reachable_unless_its_socket_is_in_the_jobs_folder(stage):
    assert gist(stage.opener(stage.log_in(control="shared"))) == MASTER
    assert gist(stage.opener(stage.log_in(control="private"))) == replace(MASTER, is_reachable=False)


def test_a_masters_clients_are_those_that_are_connected_now(stage):
    login = stage.log_in(control="shared")
    its, hers = stage.share(login, by_job=True), stage.share(login, by_job=False)
    of_job, of_person = replace(SSH, marker=stage.marker), replace(SSH, holder="", marker="")
    assert gist(stage.opener(login, CLIENTS)) == replace(MASTER, marker=stage.marker, clients=[of_person, of_job])
    sent = stage.socket(login).sent
    assert stage.connected(login, sent, [its, hers]) == [its, hers]

    stage.end_client(hers)
    assert gist(stage.opener(login, CLIENTS)).clients == [of_job]
    assert stage.socket(login).sent > sent
    assert stage.connected(login, stage.socket(login).sent, [its, hers]) == [its]


def test_a_jump_host_names_the_login_that_leads_to_the_client(stage):
    login = stage.log_in(route="jump", control="shared")
    forwarder = stage.opener(login)
    assert gist(forwarder) == Party(Program.SSHD, inbound="a login")
    assert gist(stage.opener(stage.login_of(forwarder.inbound), RELAYED)) == replace(SSH, serves=MASTER)


def test_a_forward_is_told_from_the_clients_own_connection(stage):
    remote, local = stage.log_in(tunnel="remote"), stage.log_in(tunnel="local")
    assert gist(stage.opener(remote)) == SSH
    assert gist(stage.opener(local)) == replace(SSH, forwards_ports=True)
    assert gist(stage.opener(stage.log_in(through=remote))) == replace(SSH, has_other_connections=True)
    forwarder = stage.opener(stage.log_in(through=local))
    assert gist(forwarder) == Party(Program.SSHD, inbound="a login")
    assert stage.opener(stage.login_of(forwarder.inbound), RELAYED).forwards_ports


def test_a_server_is_joinable_with_its_windows_and_nothing_older(stage):
    assert stage.joinable() == set()
    assert stage.start_server() == stage.joinable()
