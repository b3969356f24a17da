"""The one loop, and all that it does in a turn.

Code here performs no I/O. It is written as generators that yield effects (effects.py), which a blocking
driver or an asyncio driver carries out (drivers.py). lifecycle.py is the place to start reading.
"""
