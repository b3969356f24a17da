"""The result of a query."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, overload

from pixagent.errors import MissingExtra
from pixagent.store.cells import brief, one_line, text_of

if TYPE_CHECKING:
    import pandas

SHOWN_ROWS = 50
_SHOWN_CHARACTERS = 80


class ByName:
    """Lets a dataclass be read as a row is: `hit["content"]`."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __getitem__(self, name: str) -> Any:
        if name not in self.__dataclass_fields__:
            raise KeyError(name)
        return getattr(self, name)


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
        lines = [
            [one_line(brief(text_of(value), _SHOWN_CHARACTERS)) for value in values]
            for values in (self.columns, *self._values[:SHOWN_ROWS])
        ]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        aligned = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines]
        return "\n".join([*aligned, f"({extent(len(self), SHOWN_ROWS)})"])


def extent(total: int, shown: int, noun: str = "row", end: str = "first") -> str:
    """How many there are, and how many of them a display has room for."""
    cut = f", the {end} {shown:,} shown" if total > shown else ""
    return f"{total:,} {noun}{'' if total == 1 else 's'}{cut}"
