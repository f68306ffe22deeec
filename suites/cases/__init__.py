"""The built-in cases, one file for each family. Every file here is found by its being here."""
