"""The version, apart so that any layer may read it."""

VERSION = "0.3.0"
