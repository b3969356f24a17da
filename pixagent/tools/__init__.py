"""Tools: from a function to a schema, and from a model's arguments to a call."""
