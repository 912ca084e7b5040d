"""What stands in place of a bin, pixel or cell for a row that has none.

`MISSING` is the lower, so that the minimum over a row's axes is the reason that comes first.
"""

MISSING = -2
OUTSIDE = -1
UNDECIDED = -3  # by quick arithmetic, near a border; an exact routine then decides
