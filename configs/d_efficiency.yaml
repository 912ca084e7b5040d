# A whole sPlot analysis: fit the peak, subtract the background, and check that this was sound.
catalog: d_decays/             # made by `catsieve demo`
sweights:
  observable: mass
  range: [1935.44, 2001.304]
  components:
    signal: {shape: gaussian}
    background: {shape: table, file: d_background.csv}
  histograms:
    pt: {range: [0, 20], step: 1}
selection:
  weight: sw_signal
  axes:
    pt: {edges: [0, 1, 2, 3, 5, 8, 12, 20]}
  subsamples:
    pid: probnn > 0.5
agreement:
  variables: [pt]
  weight: sw_signal
  reference: {catalog: d_simulation/}
independence:
  variables: [pt, probnn]
output: results/d_efficiency
