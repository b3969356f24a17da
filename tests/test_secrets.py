"""No key, auth header or database password reaches a row, a log, an error or a repr."""

import logging
import os
import traceback
from functools import partial
from urllib.parse import quote

import pytest

from pixagent import Agent, MockModel, ProviderError, StoreError, ToolCall, sql
from tests.support.helpers import dump
from tests.support.loopback import KEY, Fail
from tests.support.postgres import PASSWORD
from tests.support.tooling import Trial

SECRET = "dummy-secret-0123456789"


def shown(error):
    return "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))


def test_a_key_that_the_server_quotes_back(openai_server, db, mode, caplog):
    caplog.set_level(logging.DEBUG, "pixagent")
    agent = Agent("support", model=openai_server.model(api_key=SECRET), db=db)
    with pytest.raises(ProviderError, match=r"Incorrect API key provided: Bearer \[redacted]") as caught:
        mode(agent, "Hello")
    assert SECRET not in dump(db) + shown(caught.value) + repr(agent) + repr(agent.model) + caplog.text


def test_headers_in_settings_are_sent_but_not_kept(openai_server, db):
    def headers(name):
        return {"extra_headers": {"X-Gateway": f"Bearer {SECRET}-{name}"}, "top_p": 0.5}

    openai_server.play("OK", Fail(400, f"No such gateway key: {SECRET}-call"))
    agent = Agent("support", model=openai_server.model(), chat_kwargs=headers("agent"), db=db)
    agent.chat("Hello", turn_id="t")
    with pytest.raises(ProviderError, match="No such gateway key") as caught:
        agent.chat("Again", model_kwargs=headers("call"))

    sent = [request["x-gateway"] for request in openai_server.headers]
    assert sent == [f"Bearer {SECRET}-agent", f"Bearer {SECRET}-call"]
    everything = dump(db) + shown(caught.value) + repr(agent) + repr(agent.turn("t").request())
    assert SECRET not in everything
    assert KEY not in everything
    assert agent.agent.collect()["model_kwargs"] == [{"extra_headers": "[redacted]", "top_p": 0.5}] * 2

    Agent.load("support", db, model=openai_server.model()).chat("Loaded")
    assert "x-gateway" not in openai_server.headers[-1]


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": SECRET},
        {"extra_body": {"provider": {"apiKey": SECRET}}},
        {"extra_body": {"data_sources": [{"authentication": {"type": "api_key", "key": SECRET}}]}},
        {"extra_query": {"code": SECRET}},
        {"tools": [{"type": "mcp", "authorization": SECRET}]},
        {"mcp_servers": [{"authorization_token": SECRET}]},
        {"mcp_servers": [{"url": f"https://ada:{SECRET}@mcp.example/sse"}]},
        {"tools": [{"server_url": f"https://mcp.example/sse?a=1&api_key={SECRET}"}]},
        {"aws_secret_access_key": SECRET, "hf_token": SECRET, "private_key": SECRET, "secret_key": SECRET},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_secrets_anywhere_in_settings(settings):
    model = MockModel([RuntimeError(f"Refused: {SECRET}")])
    agent = Agent("secrets", model=model, chat_kwargs=settings, db=":memory:", reset=True)
    with pytest.raises(ProviderError) as caught:
        agent.chat("Hello")
    rows = [*agent.agent, *sql("SELECT * FROM secrets_config", db=":memory:")]
    assert model.requests[0].model_kwargs == settings
    assert SECRET not in str(rows) + shown(caught.value)


def test_ordinary_settings_are_kept():
    settings = {
        "max_output_tokens": 5,
        "prompt_cache_key": "shop",
        "extra_body": {"eos_token": "</s>", "url": "https://example.com/a?page=2"},
        "text": {"format": {"schema": {"properties": {"password": {"type": "string"}}}}},
    }
    agent = Agent("secrets", model=MockModel(["Hi."]), db=":memory:", reset=True)
    agent.chat("Hello", model_kwargs=settings)
    assert agent.agent.collect()["model_kwargs"] == [settings]


def test_secrets_in_a_base_url(openai_server, db):
    url = openai_server.url.replace("//", f"//ada:{SECRET}@") + "/v1"
    agent = Agent("support", model=openai_server.model(base_url=url), db=db)
    assert SECRET not in dump(db) + repr(agent) + repr(agent.model)


@pytest.mark.parametrize("wrap", [OSError, KeyError, lambda text: ExceptionGroup("Both", [ValueError(text)])])
def test_a_tool_that_fails_with_a_key_in_its_message(wrap):
    def search():
        raise wrap(f"Refused: {SECRET}")

    options = {"tools": [search], "tool_kwargs": {"api_key": SECRET}, "on_tool_error": "raise"}
    agent = Agent("secrets", model=MockModel([ToolCall("search")]), db=":memory:", reset=True, **options)
    with pytest.raises(Exception, match="'search' raised") as caught:
        agent.run("Go.")
    assert SECRET not in str([*agent.agent, *agent.tools_table]) + shown(caught.value)


def test_an_error_whose_text_is_not_in_its_arguments():
    model = MockModel([FileNotFoundError(2, f"Refused: {SECRET}", f"/keys/{SECRET}")])
    agent = Agent("secrets", model=model, chat_kwargs={"api_key": SECRET}, db=":memory:", reset=True)
    with pytest.raises(ProviderError) as caught:
        agent.chat("Hello")
    assert SECRET not in shown(caught.value)


def test_a_key_that_a_tool_holds_is_not_in_its_schema(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)

    def search(account: str, api_key: str = os.environ["SHOP_KEY"]):
        return account == api_key == SECRET

    trial = Trial(partial(search, account=SECRET))
    assert trial.output is True
    assert SECRET not in repr(trial.spec)


@pytest.mark.parametrize("form", ["pix:{}@127.0.0.1:{}/{}", "pix@127.0.0.1:{1}/{2}?password={0}"])
def test_the_database_password(cluster, form):
    with cluster.database() as db:
        name = db.rpartition("/")[2]
        url = f"postgresql://{form.format(PASSWORD, cluster.port, name)}"
        agent = Agent("support", model=MockModel([RuntimeError(f"Cannot reach {url}")]), db=url)
        with pytest.raises(ProviderError) as failed:
            agent.chat("Hello")
        with pytest.raises(StoreError) as misspelt:
            sql("SELEC 1", db=url)
        assert PASSWORD not in dump(db) + repr(agent) + shown(failed.value) + shown(misspelt.value)

        wrong = f"postgresql://{form.format(quote(f'{SECRET}@/', safe=''), cluster.port, name)}"
        with pytest.raises(StoreError, match="password authentication failed") as refused:
            Agent("support", model=MockModel(), db=wrong)
        assert SECRET not in shown(refused.value)
