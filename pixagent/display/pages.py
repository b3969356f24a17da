"""Reads what each kind of object has to show, and picks its display."""

from markupsafe import Markup

from pixagent.agent import Agent
from pixagent.conversation import Conversation
from pixagent.display import chart, figures, tables, turns
from pixagent.display.markup import GREY_TINT, MONO, badge, frame, heading, muted, tag, words
from pixagent.errors import NotFound
from pixagent.events import RunResult
from pixagent.runtime.explaining import StoredTurn
from pixagent.runtime.replaying import Replay
from pixagent.search.finder import Hits
from pixagent.store import conversations, reports, traces
from pixagent.store.cells import brief, one_line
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
            return _result(shown)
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
    tools = [badge(brief(tool.name, 64)) for tool in agent.tools[:SHOWN_ROWS]]
    more = muted(extent(len(agent.tools), SHOWN_ROWS, "tool")) if len(agent.tools) > SHOWN_ROWS else ""
    usage = agent.usage()
    return tag(
        "div",
        heading(agent.name, figures.joined(*facts)),
        words(agent.system_prompt, 600),
        tag("div", *tools, more, style=f"{MONO};margin:8px 0;line-height:1.8"),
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


def _result(result: RunResult) -> Markup:
    usage, calls = result.usage, result.tools_used[:SHOWN_ROWS]
    facts = figures.joined(
        " → ".join(result.visited_agents),
        figures.counted(len(result.steps), "step"),
        figures.tokens(usage.input_tokens, usage.output_tokens),
        figures.dollars(usage.cost_usd),
        result.turn_id,
    )
    used = [turns.tool_line(one_line(brief(figures.call_text(call), 120))) for call in calls]
    return tag("div", *used, turns.bubble(result.text, GREY_TINT), muted(facts), style="max-width:760px")
