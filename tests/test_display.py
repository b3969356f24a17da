"""What notebooks show."""

import base64
import re
from datetime import UTC, datetime, timedelta

import pytest
from IPython.core.formatters import DisplayFormatter
from lxml import etree, html

from pixagent import Agent, Media, MockModel, ToolCall, sql
from pixagent.display.markup import IMAGE_BYTES
from pixagent.search.knowledge import Knowledge
from pixagent.store.cells import CONTROLS
from tests.support.desk import HOSTILE, SCRIPT, busy_desk, desk, hostile_desk
from tests.support.helpers import LOOKUP, dump, execute
from tests.support.samples import PDF, PNG
from tests.support.scenes import task

TAGS = {"div", "b", "span", "details", "summary", "img", "table", "thead", "tbody", "tr", "th", "td"}


def page(shown):
    return html.fromstring(shown._repr_html_())


def text(shown):
    return " ".join(" ".join(page(shown).itertext()).split())


def in_order(shown, *parts):
    return re.search(".*".join(map(re.escape, parts)), text(shown))


def chart(shown):
    [image] = page(shown).iter("img")
    return etree.fromstring(base64.b64decode(image.get("src").partition(",")[2]))


def test_text_stays_text_in_every_display():
    agent, result = hostile_desk(None)
    thread, knowledge = agent.conversation(HOSTILE), Knowledge("notes")
    knowledge.add(text=HOSTILE, source=HOSTILE)
    for shown in (
        agent,
        thread,
        agent.conversation(SCRIPT),
        thread.fork(conversation_id=f"2{HOSTILE}").tree(),
        result,
        agent.turn(HOSTILE),
        agent.agent,
        agent.search("loud", include_tools=True),
        knowledge.search("loud"),
        sql(f'SELECT content AS "{SCRIPT}\x1b" FROM support_memory'),
        agent.replay([HOSTILE], model=MockModel([ToolCall(HOSTILE), HOSTILE], name=HOSTILE)),
    ):
        elements = list(page(shown).iter())
        assert {element.tag for element in elements} <= TAGS
        assert {name for element in elements for name in element.attrib} <= {"style", "class", "src", "alt"}
        assert all(element.get("src", "data:").startswith("data:") for element in elements)
        assert SCRIPT in text(shown) and not CONTROLS.search(shown._repr_html_())


def test_ipython_finds_the_displays_and_they_write_nothing(db):
    agent = busy_desk(db)
    thread, before = agent.conversation("ticket-1"), dump(db)
    for shown in (agent, thread, thread.tree(), agent.memory, agent.usage(), agent.search("parcel")):
        assert DisplayFormatter().format(shown)[0].keys() == {"text/plain", "text/html"}
    assert dump(db) == before


def test_an_agent_and_its_conversations(db):
    agent = busy_desk(db)
    assert in_order(
        agent, "support", "mock/model · 2 conversations · 3 turns", "Help.", "refund", "4 requests"
    )
    ada = agent.conversation("ticket-1")
    assert in_order(ada, "user ada · 2 turns", "Zürich", "Hello, Ada.", "4 in, 2 out · $6.00", "parcel")
    assert in_order(ada, "parcel", 'order_status(order_id="A-1")', '"shipped"', "It shipped.")
    assert in_order(agent.conversation("ticket-2"), "awaiting approval", "amount=30", "paused, not in memory")
    assert in_order(agent.conversation("new"), "No turns yet.")
    assert in_order(agent.search("parcel"), "Where is my parcel?", "user in ticket-1 (ada)", "lookup", "hit")
    assert text(agent.search("nothing")) == "0 hits"


def test_a_fork_shows_the_shared_past_and_a_rewound_turn_only_in_the_tree(db):
    agent = busy_desk(db)
    fork = agent.conversation("ticket-1").fork(at="greeting", conversation_id="other")
    fork.append([{"role": "user", "content": "A mistake"}])
    fork.rewind(to="greeting")
    fork.append([{"role": "user", "content": "Another way"}])
    assert in_order(fork, "Zürich", "Another way") and not re.search("mistake|parcel", text(fork))
    margin = " ".join(page(fork.tree()).xpath("div/div[contains(@style, 'border-left')]/text()"))
    assert re.search("Zürich.*Another way", margin) and not re.search("mistake|parcel", margin)
    assert "mistake" in text(fork.tree()) and "parcel" in text(fork.tree())


def test_a_timeline_nests_sub_agents(db):
    lead = Agent("lead", model=MockModel([task("support"), "Done."]), db=db)
    result = lead.can_call(desk(db, [LOOKUP, "Shipped."])).run("Find it")
    steps = page(lead.turn(result.turn_id)).xpath("//tr/td[1]")
    indents = [int(re.search(r"padding-left:(\d+)", step.get("style"))[1]) for step in steps]
    assert [sorted(set(indents)).index(indent) for indent in indents] == [0, 1, 1, 2, 3, 3, 3, 1]
    labels = [re.match("[a-z_]+", step.text_content())[0][:5] for step in steps]
    assert labels == ["lead", "mock", "suppo", "suppo", "mock", "order", "mock", "mock"]
    assert in_order(result, "Look into it.", "Done.", "2 steps")


def test_images_are_embedded_up_to_a_limit_and_nothing_is_fetched():
    thread = desk(script=lambda _: "Seen.").conversation()
    large = [Media("image/png", PNG + bytes([n]) * (IMAGE_BYTES // 2), name=f"{n}.png") for n in range(2)]
    thread.chat("Old", attachments=large[:1])
    linked = Media("image/png", url="https://example.invalid/a.png")
    thread.chat("New", attachments=[large[1], PNG, PDF, linked])
    assert [image.get("alt") for image in page(thread).iter("img")] == ["1.png (image/png)", "image/png"]
    assert in_order(thread, "0.png", "application/pdf", linked.url)


def test_large_data_gives_small_displays():
    long = "word " * 20_000
    agent = desk(script=[[LOOKUP] * 250, long])
    thread = agent.conversation()
    thread.append([{"role": "user", "content": f"word {n}"} for n in range(300)])
    result = thread.run(long)
    wide = sql(f"SELECT {', '.join(f'{n} AS c{n}' for n in range(100))}")
    for shown, note in [
        (thread, "301 turns, the latest 20 shown"),
        (thread, "250 tool calls, the first 20 shown"),
        (thread.tree(), "301 turns, the latest 100 shown"),
        (agent.turn(result.turn_id), "253 steps, the first 200 shown"),
        (result, "250 tool calls, the first 20 shown"),
        (agent.tools_table, "250 rows, the first 50 shown"),
        (agent.search("word", k=200), "200 hits, the first 50 shown"),
        (wide, "100 columns, the first 40 shown"),
    ]:
        assert note in text(shown)
        assert len(shown._repr_html_()) < 250_000


@pytest.mark.parametrize("has_price", [True, False])
def test_the_chart_has_a_bar_for_each_day_in_proportion(has_price):
    agent = desk("sqlite:///a.db", ["one", "one two three four"])
    assert "No requests" in text(agent.usage())
    agent.run("a"), agent.run("a b c")
    earlier = f"{datetime.now(UTC) - timedelta(days=3):%Y-%m-%d %H:%M:%S}"
    execute("sqlite:///a.db", f"UPDATE pixagent_base_model_calls SET started_at = '{earlier}' WHERE turn = 1")
    if not has_price:
        execute("sqlite:///a.db", "UPDATE pixagent_base_model_calls SET cost_usd = NULL")
    heights = [float(bar.get("height")) for bar in chart(agent.usage()).iter("{*}rect")]
    assert heights == ([37.5, 100, 25, 12.5, 50, 50] if has_price else [25, 12.5, 50, 50])
    assert ("$11.00" if has_price else "2 with no known price") in text(agent.usage())


def test_a_replay_has_two_sides():
    agent = busy_desk(None)
    other = MockModel(
        ["Hello, Ada.", ToolCall("order_status", {"order_id": "B-2"}), "No idea."], name="mock/new"
    )
    replay = agent.replay(["greeting", "lookup"], model=other)
    assert in_order(
        replay, "2 turns · 1 changed · 1 with unrecorded calls", "old · mock/model", "new · mock/new"
    )
    assert in_order(replay, '"A-1"', "It shipped.", "no recorded result", '"B-2"', "No idea.")
    assert in_order(agent.replay([]), "0 turns")


def test_values_are_shown_as_a_person_reads_them():
    desk()
    rows = sql("SELECT 0.000012345 AS cost, 1234567.891 AS big, NULL AS gap, x'0001' AS blob, 9e999 AS inf")
    assert page(rows).xpath("//td/text()") == ["0.00001234", "1234567.89", "<2 bytes>", "inf"]
    assert repr(rows).splitlines()[1].split() == ["0.00001234", "1234567.89", "<2", "bytes>", "inf"]
    costs = sql("SELECT 0.5 UNION ALL SELECT 0.00125 UNION ALL SELECT NULL UNION ALL SELECT 1e-20")
    assert page(costs).xpath("//td/text()") == ["0.50000", "0.00125", "1e-20"]
