"""Names from models as harmless text."""


def printable(value: object) -> str:
    """With control characters escaped, so that no name can steer a terminal or a picture."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
