"""The names of retired libraries, for scripts that were written against them."""
