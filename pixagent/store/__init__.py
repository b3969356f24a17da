"""The tables, and every statement that reads or writes them. Only this package holds SQL.

The store is synchronous and knows nothing of models or of the loop. Most of its functions take a
`Transaction`; `Database` runs them, and runs them again if the connection drops, so each must be safe
to repeat after a commit whose acknowledgement was lost.
"""
