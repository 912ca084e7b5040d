"""The `maps` section: columns that are the value of a sky map at each row's position."""
