"""Pure functions from readings and a budget to findings. Nothing here measures or prints."""
