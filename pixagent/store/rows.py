"""The result of a query."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, overload

from pixagent.errors import MissingExtra

if TYPE_CHECKING:
    import pandas

_SHOWN_ROWS = 50
_SHOWN_CHARACTERS = 300


class Rows(Sequence[dict[str, Any]]):
    """Rows as dicts. `rows[0]` is a row, `rows["column"]` a list of that column's values."""

    def __init__(self, columns: Iterable[str], values: Iterable[Sequence[Any]]) -> None:
        self.columns: list[str] = []
        for name in columns:
            while name in self.columns:  # a join may give one name twice
                name += "_"
            self.columns.append(name)
        self._values = list(values)

    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> "Rows": ...
    @overload
    def __getitem__(self, key: str) -> list[Any]: ...
    def __getitem__(self, key: int | slice | str) -> Any:
        if isinstance(key, slice):
            return Rows(self.columns, self._values[key])
        if not isinstance(key, str):
            return dict(zip(self.columns, self._values[key], strict=True))
        if key not in self.columns:
            raise KeyError(f"There is no column {key!r}. The columns: {', '.join(self.columns)}.")
        index = self.columns.index(key)
        return [values[index] for values in self._values]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, values, strict=True)) for values in self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Rows | list) else NotImplemented

    def to_pandas(self) -> "pandas.DataFrame":
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise MissingExtra("to_pandas() needs pandas. Run: pip install pandas") from error
        return pandas.DataFrame(self._values, columns=self.columns)

    def __repr__(self) -> str:
        shown = [{name: _brief(value) for name, value in row.items()} for row in self[:_SHOWN_ROWS]]
        return "\n".join([*map(repr, shown), self._summary()])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Iterable[Any]) -> str:
            texts = ("" if cell is None else escape(str(_brief(cell))) for cell in cells)
            return (
                "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"
            )

        body = "".join(line("td", values) for values in self._values[:_SHOWN_ROWS])
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", self.columns)}</thead>'
            f"<tbody>{body}</tbody></table><small>{self._summary()}</small>"
        )

    def _summary(self) -> str:
        shown = f", the first {_SHOWN_ROWS} shown" if len(self) > _SHOWN_ROWS else ""
        return f"({len(self):,} {'row' if len(self) == 1 else 'rows'}{shown})"


def _brief(value: Any) -> Any:
    text = str(value)
    if len(text) > _SHOWN_CHARACTERS:
        return f"{text[:_SHOWN_CHARACTERS]}…"
    return text if hasattr(value, "isoformat") else value
