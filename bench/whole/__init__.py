"""Models that are run whole: speech, detectors, and encoders with their decoders."""
