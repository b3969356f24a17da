"""Reads what each kind of object has to show, and picks its display."""

from markupsafe import Markup

from pixagent.agent import Agent
from pixagent.conversation import Conversation
from pixagent.display import chart, figures, tables, turns
from pixagent.display.markup import MONO, badge, first, frame, heading, tag, words
from pixagent.errors import NotFound
from pixagent.events import RunResult
from pixagent.runtime.explaining import StoredTurn
from pixagent.runtime.replaying import Replay
from pixagent.search.finder import Hits
from pixagent.store import conversations, reports, traces
from pixagent.store.cells import brief
from pixagent.store.read import Table
from pixagent.store.reports import DailyUsage
from pixagent.store.rows import SHOWN_ROWS, Rows, extent


def page(shown: object) -> str:
    return frame(_body(shown))


def _body(shown: object) -> Markup:
    match shown:
        case Agent():
            return _agent(shown)
        case Conversation():
            return _conversation(shown)
        case StoredTurn():
            return turns.turn(shown._database.read(lambda tx: traces.of_turn(tx, shown._record.id)))
        case RunResult():
            return turns.result(shown)
        case Table():
            return tables.plain(shown.head(SHOWN_ROWS), shown.count())
        case Hits():
            return tables.hits(shown)
        case Replay():
            return tables.replay(shown)
        case DailyUsage():
            return chart.usage(shown)
        case Rows(columns=conversations.TREE_COLUMNS):
            return tables.tree(shown)
        case Rows():
            return tables.plain(shown, len(shown))
    raise TypeError(f"There is no display for {type(shown).__name__}.")


def _agent(agent: Agent) -> Markup:
    facts = [agent.model.name]
    for row in reports.overview(agent._database, agent.name):
        facts += [
            figures.counted(row["conversations"], "conversation"),
            figures.counted(row["turns"], "turn"),
        ]
    tools = first(agent.tools, SHOWN_ROWS, "tool", lambda tool: badge(brief(tool.name, 64)))
    usage = agent.usage()
    return tag(
        "div",
        heading(agent.name, figures.joined(*facts)),
        words(agent.system_prompt, 600),
        tag("div", *tools, style=f"{MONO};margin:8px 0;line-height:1.8"),
        chart.usage(usage) if usage else "",
        style="max-width:760px",
    )


def _conversation(thread: Conversation) -> Markup:
    try:
        row = thread._database.read(lambda tx: conversations.require(tx, thread._address))
    except NotFound:
        return heading(thread.id, "No turns yet.")
    shown = thread._database.read(lambda tx: traces.of_conversation(tx, row, turns.SHOWN_TURNS))
    remembered = sum(trace.log.status == "completed" for trace in shown)
    facts = figures.joined(
        thread._definition.name,
        row.title and brief(row.title, 200),
        row.user_id and f"user {row.user_id}",
        extent(row.turn_count, remembered, "turn", "latest"),
    )
    return heading(thread.id, facts) + turns.conversation(shown)
