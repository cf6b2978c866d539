"""Probes read the counters of the host and of each framework. The meter reads the probes."""
