"""The shapes of a mixture's components, each normalised on the observable's range."""
