"""The records that the scheduler's compiled kernel works on."""

import numpy as np

from penhold.spec.isa import Engine

MEETINGS = len(Engine)
"""Stands for an engine in a clock or a wait, and counts the meetings of the job's CCUs."""

NONE = -1
"""In place of an item or an edge."""

NODE = np.dtype(
    [
        ("engine", "i4"),
        ("stream", "i4"),  # the number of a node
        ("cycles", "f8"),
        ("meeting", "i4"),
        ("signals", "i4"),  # 1 if it is a `Signal`
        # The kernel fills in the rest.
        ("stream_end", "i4"),  # the latest item of the stream that has its number
        ("first_in", "i4"),  # edges
        ("first_out", "i4"),
        ("missing", "i4"),  # edges from items that have not ended
        ("end", "f8"),  # infinite until it starts
        ("clock", "i4", MEETINGS + 1),  # how many items of each engine are over when it is
        ("lags", "i4", MEETINGS + 1),  # of its wait for each engine, or NONE
    ]
)
ACCESS = np.dtype([("item", "i4"), ("write", "i4"), ("low", "i8"), ("high", "i8")])
STRETCH = np.dtype([("start", "i8"), ("writer", "i8")])
EDGE = np.dtype([("earlier", "i4"), ("later", "i4"), ("next_in", "i4"), ("next_out", "i4")])
UNIT = np.dtype(  # one for each engine
    [
        ("ready", "i8"),  # how many items its heap holds
        ("running", "i8"),
        ("latest", "i8"),  # the last item that it was given
        ("given", "i8"),
        ("needed", "i8"),  # its last item that the item in hand must wait for
    ]
)
