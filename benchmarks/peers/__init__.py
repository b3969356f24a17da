"""pixagent beside other frameworks that store their turns."""
