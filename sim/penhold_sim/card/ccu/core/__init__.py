"""The part of a CCU that works for every instruction, compiled as an actor of the clockwork.

Python imports only `records`; the other modules are the kernel's.
"""
