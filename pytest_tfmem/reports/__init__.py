"""Every output, each drawn from `Result` alone."""
