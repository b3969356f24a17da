"""Tools and questions that the tests of output, teams and steps share."""

from pixagent import Price, ToolCall, sql, tool

PRICE = Price(input=1_000_000, output=1_000_000)  # a dollar for each word
REFUND = ToolCall("refund", {"amount": 30})


def refunder(paid, **options):
    @tool(**options)
    def refund(amount: int) -> str:
        """Pay money back."""
        paid.append(amount)
        return f"refunded {amount}"

    return refund


def task(agent, text="Look into it."):
    return ToolCall(agent, {"input_task": text})


def transfer(agent):
    return ToolCall(f"transfer_to_{agent}")


def rows(table, *names):
    return [tuple(row[name] for name in names) for row in table.collect()]


def query(db, statement, **params):
    return [tuple(row.values()) for row in sql(statement, params, db=db)]
