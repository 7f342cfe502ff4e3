"""Tests of the parts that compute."""
