"""Bindings and effects: what names mean, where values go, and what may change them.

A query such as "what changes this array?" returns hazards: an obstacle for each change that the
program is seen to make, and an assumption for each change that cannot be ruled out.
"""
