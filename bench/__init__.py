"""Compares Tilewright with other libraries. `./dev bench` runs it."""
