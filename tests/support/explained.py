"""Checks that the requests rebuilt from the log are those that a model really got."""

from tests.support.helpers import column


def rebuilt(agent):
    return [request for key in column(agent.agent, "turn_id") for request in agent.turn(key).requests()]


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


def on_the_wire(agent, request):
    """A request's body, in a form that is the same whether or not it was streamed."""
    return unstreamed(agent.model.body(request))


def unstreamed(body):
    return {name: value for name, value in body.items() if not name.startswith("stream")}


def assert_server_got_every_logged_request(agent, server):
    received = {repr(unstreamed(body)) for body in server.bodies}
    logged = [repr(on_the_wire(agent, request)) for request in rebuilt(agent)]
    assert logged
    assert [body for body in logged if body not in received] == []
