# Which Gaia DR3 sources have a radial velocity? The bins and prior of Castro-Ginard et al. 2023.
catalog: gaia_source/          # your copy of the table; `catsieve demo` makes a small stand-in
columns:
  g: phot_g_mean_mag
  c: phot_g_mean_mag - phot_rp_mean_mag
selection:
  sky: {order: 5, frame: galactic}
  axes:
    g: {range: [3, 20], step: 0.2}
    c: {range: [-2.5, 5.1], step: 0.4}
  subsamples:
    rvs: radial_velocity IS NOT NULL
  prior: uniform               # theirs; it needs many rows in each cell, as all of Gaia has
output: results/dr3_rvs
