# A worked sPlot, after the D decays of the Flavours of Physics competition.
# Everything is fixed here. Leave a parameter out, and it is fitted.
catalog: d_decays/             # made by `catsieve demo`
sweights:
  observable: mass
  range: [1935.44, 2001.304]   # the mean ± 4 sigma
  components:
    background: {shape: table, file: d_background.csv, yield: 274500}
    signal: {shape: gaussian, mean: 1968.372, sigma: 8.233, yield: 48442}
  keep: [pt]
output: results/d_decays
