"""Stand-ins for a stored turn's tools. They give what was recorded, and run nothing."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from pixagent.errors import ToolError
from pixagent.messages import Json, ToolCall, ToolSpec
from pixagent.store.records import ToolRun
from pixagent.tools.context import ToolContext
from pixagent.tools.returns import split_media
from pixagent.tools.tool import Tool
from pixagent.values import as_text


class Playback(Tool[..., Any]):
    """A call gets the result of the same call in `runs`. Repeated calls get their results in order."""

    def __init__(self, spec: ToolSpec, runs: Sequence[ToolRun], end: bool) -> None:
        super().__init__(self._play, spec.name, spec.description, end=end)
        self._spec = spec
        self._runs = [run for run in runs if run.call.name == spec.name and run.result]
        self._played: list[ToolRun] = []
        self.unrecorded: list[ToolCall] = []

    @cached_property
    def spec(self) -> ToolSpec:
        return self._spec

    def validate(self, arguments: Json) -> Json:
        return arguments

    def bind(self, values: Json, context: ToolContext) -> Callable[[], Any]:
        """The match is made here, in call order, as the calls themselves may overlap."""
        wanted = self._in_full(values)
        same = [run for run in self._runs if self._in_full(run.call.arguments) == wanted]
        if not same:
            self.unrecorded.append(ToolCall(self.name, values))
            return partial(self._improvise, values)
        self._played.append(next((run for run in same if run not in self._played), same[-1]))
        return partial(self._play, self._played[-1])

    def _in_full(self, arguments: Json | str) -> Json | str:
        """To leave out an argument is to give its default."""
        defaults = {
            name: field["default"]
            for name, field in self._spec.parameters.get("properties", {}).items()
            if isinstance(field, dict) and "default" in field
        }
        return arguments if isinstance(arguments, str) else defaults | arguments

    def _play(self, run: ToolRun) -> Any:
        assert run.result
        if run.result.is_error:
            raise ToolError(run.result.text)
        markers, media = split_media(run.result.media)
        return _substituted(run.output, dict(zip(markers, media, strict=True)))

    def _improvise(self, arguments: Json) -> Any:
        """What is handed to a tool that ends the run is the model's answer."""
        if self.end:
            return arguments
        recorded = dict.fromkeys(as_text(run.call.arguments) for run in self._runs)
        hint = f"Results exist only for: {', '.join(recorded)}" if recorded else "Go on without it."
        raise ToolError(f"This call was not run and has no result. {hint}")


def _substituted(value: Any, replacements: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _substituted(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_substituted(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value
