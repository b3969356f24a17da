"""Agents that live in SQL tables, with turns that are transactions."""

import importlib
import typing

from pixagent.extras import importing as _importing

with _importing():
    from pixagent import display as _display
    from pixagent.agent import Agent
    from pixagent.conversation import Conversation
    from pixagent.errors import (
        ApprovalRequired,
        BudgetExceeded,
        ConversationBusy,
        InvalidInput,
        InvalidOutput,
        LeaseLost,
        MaxHandoffsExceeded,
        MaxStepsExceeded,
        NotFound,
        PixagentError,
        ProviderError,
        SchemaConflict,
        StoreError,
        ToolError,
        TurnFailed,
        WrongUser,
    )
    from pixagent.events import Event, Plan, RunResult, StepResult
    from pixagent.messages import Media, ToolCall, ToolResult, Usage
    from pixagent.models import MockModel, Model, Price
    from pixagent.models.embedders import Embedder, FunctionEmbedder
    from pixagent.runtime.hooks import AgentHooks, StepContext
    from pixagent.store.read import get_table, sql
    from pixagent.tools.context import ToolContext
    from pixagent.tools.tool import Tool, tool

if typing.TYPE_CHECKING:
    from pixagent.search.knowledge import Knowledge
    from pixagent.search.sql_tool import sql_tool
    from pixagent.tools.mcp import MCPClient
else:
    _ON_FIRST_USE = {"Knowledge": "search.knowledge", "MCPClient": "tools.mcp", "sql_tool": "search.sql_tool"}

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'pixagent' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pixagent.{_ON_FIRST_USE[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ON_FIRST_USE]


__all__ = [
    "Agent",
    "AgentHooks",
    "ApprovalRequired",
    "BudgetExceeded",
    "Conversation",
    "ConversationBusy",
    "Embedder",
    "Event",
    "FunctionEmbedder",
    "InvalidInput",
    "InvalidOutput",
    "Knowledge",
    "LeaseLost",
    "MCPClient",
    "MaxHandoffsExceeded",
    "MaxStepsExceeded",
    "Media",
    "MockModel",
    "Model",
    "NotFound",
    "PixagentError",
    "Plan",
    "Price",
    "ProviderError",
    "RunResult",
    "SchemaConflict",
    "StepContext",
    "StepResult",
    "StoreError",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "TurnFailed",
    "Usage",
    "WrongUser",
    "get_table",
    "sql",
    "sql_tool",
    "tool",
]

_display.attach()
