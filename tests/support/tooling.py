"""Has a model call one tool, and says what came of it."""

import json

from pixagent import Agent, MockModel, ToolCall
from tests.support.helpers import told


class Trial:
    """`spec` is what the model was offered, `result` what it was told, and `row` what was logged."""

    def __init__(self, function, /, *, _db=":memory:", **arguments):
        model = MockModel([lambda request: ToolCall(request.tools[0].name, arguments), "Done."])
        agent = Agent("trial", model=model, tools=[function], db=_db, reset=True)
        agent.run("Go.")
        [self.spec], [self.result] = model.requests[0].tools, told(model.requests[1])
        [self.row] = agent.tools_table
        self.properties = self.spec.parameters["properties"]

    @property
    def output(self):
        assert self.row["status"] == "ok", self.row["error"]
        return self.row["tool_output"]

    @property
    def refusal(self):
        assert self.result.is_error
        assert self.row["status"] == "error"
        return self.result.text


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)
