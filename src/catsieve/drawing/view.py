"""A picture of the sky: all of it in Mollweide's projection, or a small field in its tangent plane.

East is to the left in both.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import healpy
import numpy as np

from catsieve.arrays import Floats, Ints, distinct
from catsieve.cube.fields import Fields
from catsieve.cube.grid import Grid
from catsieve.cube.sky import Sky
from catsieve.cube.sparse import Cube
from catsieve.errors import JobError
from catsieve.expression import sphere
from catsieve.expression.sphere import TO_GALACTIC

_SMALL = np.radians(25)  # the radius of a field that gets a zoomed view
_HEIGHT = 400
_LEAST_DOTS = 2  # the radius with which a field is drawn at the least


@dataclass(frozen=True)
class Line:
    """A line of the graticule, and where its label goes."""

    x: Floats
    y: Floats
    label: str
    at: tuple[float, float]
    is_meridian: bool


@dataclass(frozen=True)
class View:
    frame: str
    centre: tuple[float, float] = (0.0, 0.0)
    reach: float | None = None  # from the centre to the side of a zoomed view, in the plane

    @classmethod
    def of(
        cls, grid: Grid, occupied: Iterable[Cube], zoom: bool | None, frame: str | None
    ) -> "View":
        """Return the view that suits the occupied cells, unless `zoom` says which."""
        if (sky := grid.sky) is None:
            raise JobError("this result has no `sky`.")
        if (frame := (frame or sky.frame).lower()) not in ("icrs", "galactic"):
            raise JobError(f'the frame is "icrs" or "galactic", but got "{frame}".')
        pixels = np.empty(0, np.int64)
        for cube in occupied if zoom is not False else ():
            own = distinct(cube.keys // grid.bins)
            pixels = np.concatenate([pixels, own[:: len(own) // 5_000 + 1], own[-1:]])
        if not len(pixels):
            return cls(frame)
        vectors = sphere.vectors(*sky.positions(pixels))
        if frame != sky.frame:
            vectors = (TO_GALACTIC if frame == "galactic" else TO_GALACTIC.T) @ vectors
        middle = vectors.mean(axis=1) + 1e-12
        middle /= np.linalg.norm(middle)
        radius = 2 * np.arcsin(np.linalg.norm(vectors.T - middle, axis=1).max() / 2)
        if isinstance(sky, Fields):
            radius += 1.2 * np.radians(sky.radii.max())
        else:
            radius += 1.2 * healpy.max_pixrad(2**sky.order)
        if radius > _SMALL and not zoom:
            return cls(frame)
        longitude, latitude = (float(angle[0]) for angle in healpy.vec2ang(middle, lonlat=True))
        return cls(frame, (longitude, latitude), float(np.tan(min(1.05 * radius, 1))))

    @property
    def names(self) -> tuple[str, str]:
        return ("RA", "Dec") if self.frame == "icrs" else ("l", "b")

    @property
    def caption(self) -> str:
        frame = "ICRS" if self.frame == "icrs" else "Galactic"
        return f"{frame} ({', '.join(self.names)}), east to the left"

    @property
    def half_width(self) -> int:
        """Of the picture, whose half-height is 1."""
        return 1 if self.reach else 2

    def _basis(self) -> Floats:
        """Return the directions of the centre, of west and of north."""
        lon, lat = np.radians(self.centre)
        ahead = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        west = np.array([np.sin(lon), -np.cos(lon), 0])
        return np.array([ahead, west, np.cross(west, ahead)])

    @cached_property
    def angles(self) -> tuple[Floats, Floats]:
        """The longitude and latitude of each dot of the picture, from the top; NaN off the sky."""
        steps = (np.arange(_HEIGHT * self.half_width) + 0.5) * 2 / _HEIGHT
        x, y = np.meshgrid(steps - self.half_width, 1 - steps[:_HEIGHT])
        if self.reach:
            vectors = (
                np.stack([np.ones_like(x), x * self.reach, y * self.reach], -1) @ self._basis()
            )
            lon, lat = healpy.vec2ang(vectors.reshape(-1, 3), lonlat=True)
            return lon.reshape(x.shape), lat.reshape(x.shape)
        theta = np.arcsin(y)
        lon = -90 * x / np.cos(theta)
        lat = np.degrees(np.arcsin((2 * theta + np.sin(2 * theta)) / np.pi))
        return np.where(np.abs(lon) <= 180, lon, np.nan), lat

    def pixels(self, sky: Sky | Fields) -> Ints:
        """Return the pixel under each dot, for a sky in any frame; negative off the sky."""
        lon, lat = (angle.ravel() for angle in self.angles)
        if isinstance(sky, Fields):
            height = np.degrees(2 * self.reach) if self.reach else 180
            sky = sky.widened(_LEAST_DOTS * height / _HEIGHT)
        if sky.frame != self.frame:
            from astropy.coordinates import SkyCoord

            with np.errstate(invalid="ignore"):
                place = SkyCoord(lon, lat, unit="deg", frame=self.frame).transform_to(sky.frame)
            lon = place.spherical.lon.degree
            lat = place.spherical.lat.degree
        return sky.from_own_frame(lon, lat).reshape(self.angles[0].shape)

    def place(self, lon: Any, lat: Any) -> tuple[Floats, Floats]:
        """Return the picture's x and y of positions in degrees; NaN for those out of view."""
        lon, lat = np.broadcast_arrays(lon, lat)
        if self.reach:
            ahead, x, y = self._basis() @ healpy.ang2vec(lon, lat, lonlat=True).T
            x = x / ahead / self.reach
            y = y / ahead / self.reach
            seen = (ahead > 0) & (np.maximum(np.abs(x), np.abs(y)) <= 1)
            return np.where(seen, x, np.nan), np.where(seen, y, np.nan)
        thetas = np.linspace(-np.pi / 2, np.pi / 2, 2_001)
        theta = np.interp(
            np.sin(np.radians(lat)), (2 * thetas + np.sin(2 * thetas)) / np.pi, thetas
        )
        return -lon / 90 * np.cos(theta), np.sin(theta)

    def graticule(self) -> Iterator[Line]:
        if self.reach:
            yield from self._zoomed_graticule()
            return
        along = np.linspace(-1, 1, 91)
        for lon in range(-180, 181, 60):
            label = f"{lon % 360}°" if abs(lon) < 180 else ""
            yield Line(*self.place(lon, 90 * along), label, (-lon / 90, 0), is_meridian=True)
        for lat in range(-60, 61, 30):
            x, y = self.place(180 * along[[0, -1]], lat)
            yield Line(x, y, f"{lat}°".replace("-", "−"), (x[-1], y[-1]), is_meridian=False)

    def _zoomed_graticule(self) -> Iterator[Line]:
        from matplotlib.ticker import MaxNLocator

        lon, lat = self.angles
        lon = self.centre[0] + (lon - self.centre[0] + 180) % 360 - 180
        for is_meridian, constant, other in ((True, lon, lat), (False, lat, lon)):
            along = np.linspace(other.min(), other.max(), 400)
            for value in MaxNLocator(5, steps=[1, 2, 3, 5, 10]).tick_values(
                constant.min(), constant.max()
            ):
                if not constant.min() < value < constant.max():
                    continue
                x, y = self.place(*((value, along) if is_meridian else (along, value)))
                if len(seen := np.flatnonzero(~np.isnan(x))):
                    end = seen[np.argmin((y if is_meridian else x)[seen])]
                    on_edge = (y if is_meridian else x)[end] < -0.97
                    text = f"{value % 360 if is_meridian else value:.8g}°".replace("-", "−")
                    yield Line(
                        x[seen], y[seen], text if on_edge else "", (x[end], y[end]), is_meridian
                    )
