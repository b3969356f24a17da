"""Finds texts by their words and their meaning. The databases give evidence; all ranking is done here.

NumPy is imported by the first search.
"""
