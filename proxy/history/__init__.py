"""A conversation as every dialect has it: entries made of parts, grouped into steps."""
