"""Deciding how a combined program runs: fusion, instructions, layouts and schedules."""
