"""Builders and checks that several test folders share."""
