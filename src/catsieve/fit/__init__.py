"""Extended maximum-likelihood fits of mixtures, in any number of observables and samples."""
