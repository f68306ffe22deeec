"""The history that ships with the product."""
