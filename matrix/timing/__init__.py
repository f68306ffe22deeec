"""Paired measurement: the only ground on which one build is called slower than another."""
