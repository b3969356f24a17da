"""A support desk with a little history, for the tests of the command and the displays."""

import pytest

from pixagent import Agent, ApprovalRequired, MockModel, PixagentError, ToolCall, tool
from tests.support.helpers import LOOKUP, order_status
from tests.support.scenes import PRICE, REFUND

SCRIPT = "<script>alert(1)</script>"
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b1m\u202e"
MARKUP = "[bold red]loud[/] [/nothing] :smile:"
HOSTILE = f'=1+1 {SCRIPT} "><img src=x onerror=alert(1)> {ESCAPES} {MARKUP}'


@tool(approval=True)
def refund(amount: int) -> str:
    """Pay money back."""
    return f"refunded {amount}"


def desk(db=None, script=()):
    model = MockModel(script, price=PRICE)
    return Agent("support", "Help.", model, tools=[order_status, refund], db=db)


def busy_desk(db):
    """Ada has two finished turns in "ticket-1", and Bob's refund waits in "ticket-2"."""
    agent = desk(db, ["Hello, Ada.", LOOKUP, "It shipped.", REFUND])
    ada = agent.conversation("ticket-1", "ada")
    ada.chat("Hello from Zürich", turn_id="greeting")
    ada.tool_call("Where is my parcel?", turn_id="lookup")
    with pytest.raises(ApprovalRequired):
        agent.conversation("ticket-2", "bob").tool_call("Refund me", turn_id="refund")
    return agent


def hostile_desk(db):
    """HOSTILE in every place that a user, a model or a tool can fill."""
    script = [ToolCall("order_status", {"order_id": HOSTILE}), ToolCall(HOSTILE, HOSTILE), HOSTILE]
    model = MockModel([*script, ValueError(HOSTILE)], name=f"mock/{HOSTILE}")
    agent = Agent("support", HOSTILE, model, tools=[order_status], db=db)
    thread = agent.conversation(HOSTILE, HOSTILE).update(title=HOSTILE)
    result = thread.run(HOSTILE, turn_id=HOSTILE)
    with pytest.raises(PixagentError):
        thread.chat(HOSTILE)
    return agent, result
