"""From a sweep to a classifier: choosing a configuration, saving it, and labelling new texts with it."""
