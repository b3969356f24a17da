"""Checks that the requests rebuilt from the log are those that a model really got."""

from tests.support.helpers import column


def rebuilt(agent):
    for turn in map(agent.turn, column(agent.agent, "turn_id")):
        requests = turn.requests()
        assert all(turn.request(step + 1) in requests for step in range(len(turn.steps)))
        yield from requests


def explaining(build):
    """The body of a `build` fixture that also checks every request logged by the end of its test."""
    agents = []

    def recording(*arguments, **options):
        agents.append(build(*arguments, **options))
        return agents[-1]

    yield recording
    received = [request for agent in agents for request in agent.model.requests]
    for agent in {agent.name: agent for agent in agents}.values():
        assert [request for request in rebuilt(agent) if request not in received] == []


def assert_server_got_every_logged_request(*agents, server, and_no_other=True):
    """Sends each rebuilt request to the server, and compares the bodies. A killed process logs too few."""
    count = len(server.bodies)
    server.script.clear()
    server.otherwise = "OK"
    for agent in agents:
        for request in rebuilt(agent):
            agent.model.complete(request)
    bodies = [repr([item for item in body.items() if "stream" not in item[0]]) for body in server.bodies]
    received, logged = set(bodies[:count]), set(bodies[count:])
    assert logged
    assert not logged - received
    assert not (and_no_other and received - logged)
