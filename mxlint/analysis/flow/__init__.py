"""Bindings and effects: what names mean, where values go, and what may change them.

A query that gives hazards gives an obstacle where the program is seen to do the thing, an
assumption where the analysis cannot rule it out, and nothing where it certainly does not happen.
"""
