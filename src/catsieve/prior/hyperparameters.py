"""Every number of the prior that was chosen and not derived. docs/prior.md has the model.

Shifts, spreads and distances are in the logit of the rate, and costs in the log likelihood.
"""

# Slots: the bins, as the curves see them.
MOST_SLOTS = 8_192  # the regression's time grows with them
FEWEST_PLACES = 8  # an ordered axis keeps so many, before an axis of categories is given up
REACH = 2  # an empty bin further than this from any data gets no estimate

# Curves.
SPLINE_INTERVALS = (2, 4, 8, 16, 32, 64)  # each is a scale with a variance of its own
FEW_PLACES = 20  # so few wide bins need not lie on any spline, and each gets a feature
MOST_CATEGORIES = 1_024  # that each get a feature; more would make the regression slow
MOST_CROSSED = 400  # features that are products of two axes' own, for the same reason
RAMP_KNOTS = (0, 1.5, 4, 16)  # shifts between which the curve changes its form evenly
BROAD = 3.0  # the first spread of the constant, a slope or an edge: rates from 0.05 to 0.95
RAMP_SPREAD = 1 / 3  # of a feature's first spread, when it depends on the shift
HEIGHT_RANGE = (-8, 6)  # of the mean logits that a curve's form may depend on
HEIGHT_INTERVALS = 10  # of their splines, so that a floor of 0.01 is apart from a rate of 0.1
HEIGHT_SPREAD = 0.3  # at first, of the share of a shift that a slot ignores
SLOT_SPREAD = 0.02  # the first spread of a slot's own effect, small so that features go first
# The precision of a log variance about its first value. It is hard to make a feature's variance
# vanish, and easy to make it large, since both keep the intervals honest.
FIRMNESS_BELOW = 0.1
FIRMNESS_ABOVE = 0.01
MOST_LOGIT = 25.0  # no count can tell a rate of 10⁻¹¹ from a smaller one

# Edges.
MOST_EDGES = 24  # each adds a feature for every ramp
EDGE_COST = 3.0  # beside the log of the number of candidates, so that chance rarely adds one

# Shifts.
SHIFT_STATES = 128  # more cost time, and the ripples fill the gaps
MOST_SHIFT = 16  # so that a patch at 0.9 can lie in a sky at 10⁻⁶
SHIFT_STRETCH = 2.0  # the states lie 0.14 apart near 0, where most shifts are, and 0.5 at the ends
STEP_PACE = 0.7  # of the way to the best shares in one round; the whole way oscillates
STEP_SIZES = (0.25, 0.7, 2.0)  # of the Gaussian steps: each about three times the last
JUMP_SCALE = 6.0  # of the Cauchy law that jumps follow before any is seen
ZERO_JUMPS = 0.1  # the share of those that land on a rate of exactly 0
JUMP_PSEUDO_COUNTS = (2.0, 100.0)  # jumps that are taken to have followed it: few, or many
SHARP_LAW_COST = 8.0  # what the former must gain, since the law was fitted to the same nodes
CALM_ZONE = 1.6  # shifts within this of 0 have their own shares of the kinds of step
# Pseudo-counts of staying, of each Gaussian step, and of jumping. A patch's rim is rough.
CALM_STEPS = (1, 0.5, 0.2, 0.03, 0.01)
ROUGH_STEPS = (0.5, 0.2, 0.2, 0.4, 0.3)
BAND_STEPS = (2, 0, 0, 0, 0.02)  # a band stays or jumps; the ripples are its small steps
FIRST_BAND_JUMPS = 0.3  # their share after a cut, enough for their law to be learnt
FEW_ROWS = 2  # a pixel with no more is not split, since its children could not be told apart
FOOTPRINT_ROWS = 16  # in the mean occupied pixel, so that few pixels in the footprint are empty
OUTLIER_COST = 14.0  # the most that one cell can hold against a shift

# Bands.
MOST_BANDS = 12  # each adds a node for every pixel
BAND_SIGMAS = 5.0  # by which a cut must stand out, as some hundred are tried
BAND_ORDERS = (0, 2, 4)  # how far above the pixels a cut is tried, for sparse skies

# Ripples.
RIPPLE_PIXELS = 50_000  # the most, which bounds the stored prior
MOST_RIPPLE_VARIANCE = 1.0  # at one order; larger departures are jumps
ROUNDING_MARGIN = 2  # times the variance of a rounded shift: a ripple that fills it needs room
ROUNDED_ORDERS = 3  # the finest, over which the error of a rounded shift is spread
MOST_OFFSET = 10.0  # of ripples and crowding together, which keeps the odds in single precision

# Crowding.
CROWDING_QUANTILES = (0.1, 0.5, 0.9)  # of the pixels' rows, at which the line may bend
CROWDING_SPREADS = (0.5, 0.1)  # at first, of its slope and of a bend. Fixed fibres give −1
CROWDING_VARIANCE_RANGE = (1e-6, 4)  # from no effect to one twice as steep as any that we know

# Residuals.
CLASS_LOGITS = (-10.5, -9, -7.5, -6, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 6)  # the classes' borders
CLASS_VARIANCES = (0.03, 0.3)  # between sharp, fair and vague predictions
SCATTER_RANGE = (0.003, 2.5)  # from below any count's precision to nearly a uniform rate
SCATTER_SIZES = 14  # that are tried in that range, each 1.7 times the last
FIRST_OUTLIERS = 1e-3  # their share at first, so that a few odd cells do not pass for scatter
SCATTER_PREFERENCE = 3.0  # the log prior of the scatter falls by this for each unit
SCATTER_AGREEMENT = 1.0  # the spread of a class's log scatter about the common one
FIRST_SCATTER = 0.2  # generous, so that the first rounds trust no cell too far
LADDER_LOGITS = (-12, -10.5, -9, -7.5, -6, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 6)
LADDER_SPREAD = 0.75  # half a rung, so that the rungs overlap
LADDER_SIGMAS = 2.0  # by which a class must ask for a rung
# A class is taken to have as many cells again that follow the law of all the classes, within these
# bounds. The lower one keeps a lone cell from choosing its own rung.
COMMON_LAW_CELLS = (20, 300)
UNSEEN_OUTLIERS = 0.5  # cells with a uniform rate, among all: that none was seen proves little
LEAST_SHAPE = 0.15  # of a Beta. Below that, its central interval would lie beside its mean
VARIANCE_MARGIN = 1.5  # on the curves and offsets, whose own errors take the shifts as known
MOST_LEVERAGE = 0.995  # of a cell on its own prediction, which is divided by the rest

MOST_DRAWN_VARIANCE = 2.0  # of a logit. With more, the rare draws far above would set the mean

# A rate counts as 0 if it is under this share of the mean rate, and if the whole parent would
# give fewer than these successes at that rate. No count could tell it from 0.
ZERO_SHARE = 0.01
ZERO_SUCCESSES = 100

# Learning.
SAMPLE_CELLS = 150_000  # these two bound the time of a round
SAMPLE_PIXELS = 13_000
SAMPLE_ORDERS = 3  # a sample takes whole blocks of 4³ pixels, so that it shows their steps
SAMPLE_BLOCKS = 48  # and at least so many, so that it shows the sky
# A sample also has each pixel with this share of the rarer outcome, at so many times its mean rate.
# That adds at most 500 pixels, and a tenth of the rows.
STANDOUT_SHARE = 0.002
STANDOUT_RATE = 10
STANDOUT_COUNT = 5  # fewer come by chance, and a sample with all of those would be biased
SCATTER_CELLS = 6_000  # the most informative, from which the scatter is learnt
RAMP_ROUND = 1  # not sooner, or the ramps would hide the bands
CROWDING_BOLDNESS = 1.8  # times its Newton step, since the shifts hide much of its effect
STEP_ROUNDS = (0, 1, 2, 3, 4, 6, 8)  # the steps settle early, and are slow to learn
SCATTER_ROUNDS = (3, 7)  # not sooner, or it would hide the bands
BAND_ROUNDS = (0, 1, 2, 3, 5)  # each may double them, and later ones are left to settle
ROUNDS = 10  # sixteen lowered the error by under 2% on the skies tried, but for crowded ones
MOST_SWEEPS = 6  # over the whole cube, until the rates add up to the count
SWEEP_TOLERANCE = 0.005  # of the rarer outcome
SEGMENT_PIXELS = 16_384  # whose tree takes at most 250 MB
