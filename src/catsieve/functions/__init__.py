"""What a user holds: anything that gives a probability or a factor at a point.

| module | job |
|---|---|
| `base` | what every function offers. All that is below the first three uses nothing else |
| `counted`, `product` | the two kinds: one subsample's cells, and factors that are multiplied |
| `estimators`, `learnt`, `interpolation` | from a cube's sums to estimates, in a cell and within it
| | `points`, `footprint`, `regrid`, `recipe` | where a function is asked, is defined, and came from
| | `correction`, `average`, `validation`, `dense` | sums over rows, and arrays of all the cells | |
`stored`, `saved`, `published`, `export`, `plots` | files and figures | | `selection_function` | the
class that users see |
"""
