"""A request that is rebuilt from the tables is what each provider's server received."""

import pytest

from pixagent import Agent, ApprovalRequired, Media, ProviderError
from tests.support.explained import assert_server_got_every_logged_request
from tests.support.helpers import order_status
from tests.support.loopback import Fail, Say
from tests.support.scenes import refunder
from tests.support.servers import SERVERS, serving

server = serving(*SERVERS)
LOOKUP = Say("Looking.", [("order_status", {"order_id": "A-1"})], reasoning="Hm.")


@pytest.mark.slow
def test_every_request_of_an_eventful_thread_can_be_rebuilt(server, db):
    agent = Agent("support", model=server.model(), tools=[order_status, refunder([], approval=True)], db=db)
    thread = agent.conversation("c", "ada").update(system_prompt="Be brief.")
    thread.append([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}])
    server.play(LOOKUP, Fail(400), Say(calls=[("refund", {"amount": 5})]))
    with pytest.raises(ProviderError):
        thread.tool_call("Where?", turn_id="failed")
    with pytest.raises(ApprovalRequired):
        thread.tool_call("Refund me.", turn_id="paused")
    thread.chat("Read this.", attachments=[Media("text/plain", b"A note.")], turn_id="told", max_tokens=99)
    server.play(Fail(500))
    agent.approve("paused")
    agent.resume("failed")
    fork = thread.fork()
    thread.rewind("told")
    thread.update(system_prompt=None).chat("And now?")
    fork.run("Again.")
    thread.export("c.jsonl")
    thread.delete()
    thread.import_("c.jsonl")
    assert_server_got_every_logged_request(agent, server=server)
